use std::collections::HashSet;

use sal_data::{Word, nearest_word_scenes};

fn centre(word: &Word) -> [f32; 2] {
    let [x1, y1, x2, y2] = word.bbox.unwrap();
    assert!([0.0, x1, x2, 1.0].is_sorted() && [0.0, y1, y2, 1.0].is_sorted());
    [(x1 + x2) / 2.0, (y1 + y2) / 2.0]
}

#[test]
fn the_answer_is_clearly_the_nearest_and_order_gives_nothing_away() {
    let (mut named_at, mut answer_at) = ([0; 10], [0; 10]);
    for scene in nearest_word_scenes(1000, 3) {
        assert_eq!(scene.words.iter().map(|word| &word.text).collect::<HashSet<_>>().len(), 10);
        let name =
            scene.question.strip_prefix("which word is nearest to ").unwrap().strip_suffix('?').unwrap();
        let named = scene.words.iter().position(|word| word.text == name).unwrap();
        let [x, y] = centre(&scene.words[named]);
        let mut by_distance: Vec<(f32, usize)> =
            scene.words.iter().map(centre).map(|[u, v]| (u - x).hypot(v - y)).zip(0..).collect();
        by_distance.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((first, nearest), (second, _)) = (by_distance[1], by_distance[2]);
        assert!(second - first > 0.15 - 1e-6 && first < second / 2.0 + 1e-6, "{first}, {second}");
        assert_eq!(scene.answers, [scene.words[nearest].text.as_str(); 10]);
        named_at[named] += 1;
        answer_at[nearest] += 1;
    }
    // Each count is Binomial(1000, 0.1): 100, with a standard deviation of 9.5.
    assert!(
        named_at.iter().chain(&answer_at).all(|count| (60..=140).contains(count)),
        "{named_at:?} {answer_at:?}"
    );
}

#[test]
fn scenes_depend_on_the_seed_alone() {
    let (few, many, other) =
        (nearest_word_scenes(3, 1), nearest_word_scenes(9, 1), nearest_word_scenes(3, 2));
    assert_eq!(few, many[..3]);
    assert!(few.iter().zip(&other).all(|(a, b)| a.id != b.id && a.words != b.words));
}

#[cfg(feature = "hub")]
#[test]
#[ignore = "needs the hub"]
fn every_word_is_one_piece_for_t5() {
    let tokenizer =
        sal_data::Tokenizer::load(&sal_data::ModelFiles::open("google-t5/t5-small").unwrap()).unwrap();
    let scenes = nearest_word_scenes(500, 0);
    let words: HashSet<&str> =
        scenes.iter().flat_map(|s| s.words.iter()).map(|word| word.text.as_str()).collect();
    assert_eq!(words.len(), 100);
    let split: Vec<_> = words.into_iter().filter(|word| tokenizer.encode(word).unwrap().len() != 1).collect();
    assert!(split.is_empty(), "{split:?}");
}
