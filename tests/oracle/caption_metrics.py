"""Writes the caption fixture of sal-metrics, from rouge_score and NLTK.

    python tests/oracle/caption_metrics.py                              # the committed fixture
    python tests/oracle/caption_metrics.py --data DIR --out FILE        # real texts, and many random ones

It needs rouge_score, and NLTK 3.10 with its `punkt_tab` data. To check the crate against the second kind,
run its tests with SAL_CAPTION_FIXTURE=FILE.
"""

import argparse
import json
import random
import warnings
from pathlib import Path

from nltk import word_tokenize
from nltk.translate.bleu_score import sentence_bleu
from rouge_score.rouge_scorer import RougeScorer

FIXTURE = Path(__file__).resolve().parents[2] / "crates/sal-metrics/tests/fixtures/captions.json"
KINDS = ["rouge1", "rouge2", "rougeL"]
SCORER = RougeScorer(KINDS, use_stemmer=True)

PAIRS = [
    ("", ""),
    (".", "Figure 1."),
    ("Figure", "Figure"),
    ("Fig. 3: It's flat.", "Figure 3. It is flat"),
    ("The the the the the cat", "the cat sat on the mat"),
    ("Skies were dying, generally relational", "sky was dies general relate"),
    ("has was its uses", "ha wa it use"),
    ("Péclet İnönü 5\u212a ﬁt 損失 x² ٣", "p clet i n n 5k fit x 3"),
    ("one two\x1cthree\u00a0four\nfive", "ONE TWO THREE FOUR FIVE SIX SEVEN"),
    ("Loss of a net vs. depth, e.g. Eq. 2. See Li et al. (2020).", "Loss of a net vs. depth"),
    ("Fig. 2. (a) 1,000 runs, 3:1 odds; \"best\" isn't 'worst'... We cannot--no.)", "(a) 1,000 runs, 3:1 odds;"),
    ("Table 1. results for x. 2 of ℝ. ℝ and 1–3 “so.” Next", "table 1 results"),
    ("in 2. administrators, non-u.s. b. 3 . . . done?! yes", "done yes"),
]
PIECES = [
    *"fig Fig vs e.g al x a b 1 3.5 -2 loss The é ℝ ² cannot wanna d'ye n't 's 'll 're 't -- ... '' `` non-u.s".split(),
    *".,:;?!'\"`()[]{}<>*&#@%-_“”‘’«»–",
    *[" "] * 24,
    *[". "] * 8,
    *["\n", "\t", "\u00a0", "\x1c"],
]


def random_pairs(long: int, awkward: int) -> list[tuple[str, str]]:
    """Texts that span several 64-word strips of the subsequence search, and heaps of punctuation."""
    rng = random.Random(0)

    def letters() -> str:
        return " ".join(rng.choices("abcd", k=rng.choice([5, 63, 64, 65, 128, 150])))

    def heap() -> str:
        return "".join(rng.choices(PIECES, k=rng.randint(1, 24)))

    return [(letters(), letters()) for _ in range(long)] + [(heap(), heap()) for _ in range(awkward)]


def real_pairs(data: Path) -> list[tuple[str, str]]:
    """Each caption and its first mention, both ways round."""
    pairs = []
    for path in sorted([*data.glob("scicap/*.json"), *data.glob("elife/*.json")]):
        for row in json.loads(path.read_text(encoding="utf-8"))["annotations"]:
            mention = next((text for texts in row["mention"] for text in texts), "")
            pairs += [(row["caption"], mention), (mention, row["caption"])]
    return pairs


def case(prediction: str, reference: str) -> str:
    rouge = SCORER.score(reference, prediction)
    row = {
        "prediction": prediction,
        "reference": reference,
        "rouge": [round(rouge[kind].fmeasure, 13) for kind in KINDS],
        "bleu4": round(sentence_bleu([reference.lower().split()], prediction.lower().split()), 13),
        "length": len(word_tokenize(prediction.lower())),
    }
    return json.dumps(row, separators=(",", ":"), ensure_ascii=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder with scicap/ and elife/")
    parser.add_argument("--out", type=Path, default=FIXTURE)
    args = parser.parse_args()
    if args.data and args.out == FIXTURE:
        parser.error("--data needs --out, to keep real texts out of the repository")
    warnings.filterwarnings("ignore", module="nltk.translate.bleu_score")
    pairs = PAIRS + (real_pairs(args.data) + random_pairs(200, 20_000) if args.data else random_pairs(10, 80))
    cases = ",\n".join(case(*pair) for pair in pairs)
    args.out.write_text(f"[\n{cases}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
