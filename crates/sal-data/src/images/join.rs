//! Gathers, for each question, what the sources know of its image.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::extraction::Saved;
use super::folder::upright_size;
use super::{Images, Survey};
use crate::boxes::{Marks, Size};
use crate::features::objects;
use crate::names::Entry;
use crate::questions::{Asked, Picture, question_error, read_asked};
use crate::{DataError, Features, Id, Record, Result, Visual, Word};

type Words = Arc<[Word]>;

/// What the questions about one image share.
struct Found {
    words: Option<Words>,
    objects: Words,
    visual: Visual,
    lacks_features: bool,
    file: Option<Id>,
    lacks_file: bool,
}

impl Images {
    /// The survey, and the questions that have no OCR. Image files are looked for if `check_files` is set.
    pub(super) fn join(&self, path: &Path, check_files: bool) -> Result<(Survey, Vec<Id>)> {
        let questions = read_asked(path)?;
        // An image is looked up once, unless its questions describe it differently.
        let (mut latest, mut leaders) = (HashMap::with_capacity(questions.len()), Vec::<&Asked>::new());
        let mut leader_of = Vec::with_capacity(questions.len());
        for question in &questions {
            let leader = latest.entry(&question.picture.image).or_insert(usize::MAX);
            if leaders.get(*leader).is_none_or(|leader| leader.picture != question.picture) {
                *leader = leaders.len();
                leaders.push(question);
            }
            leader_of.push(*leader);
        }
        let find = |question: &&Asked| Search::new(self, path, question)?.run(check_files);
        // All are collected before the first error is taken, so that it is the same in every run.
        let found =
            leaders.par_iter().map(find).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;

        let lacking = |lacks: fn(&Found) -> bool| {
            let mut seen = HashSet::new();
            let images = leaders.iter().zip(&found).filter(|(_, found)| lacks(found));
            images
                .map(|(leader, _)| &leader.picture.image)
                .filter(|&image| seen.insert(image))
                .cloned()
                .collect()
        };
        let (missing_ocr, missing_features) =
            (lacking(|it| it.words.is_none()), lacking(|it| it.lacks_features));
        let (missing_images, mut without_ocr) = (lacking(|it| it.lacks_file), Vec::new());
        let files = leader_of.iter().map(|&leader| found[leader].file.clone()).collect();
        let record = |(Asked { id, text, answers, picture }, leader): (Asked, usize)| {
            let Found { words, objects, visual, .. } = &found[leader];
            without_ocr.extend(words.is_none().then(|| id.clone()));
            let (words, objects, visual) =
                (words.clone().unwrap_or_default(), objects.clone(), visual.clone());
            Record { id, image: picture.image, question: text, answers, words, objects, visual }
        };
        let records = questions.into_iter().zip(leader_of).map(record).collect();
        Ok((Survey { records, files, missing_ocr, missing_features, missing_images }, without_ocr))
    }
}

/// The look-up of one image.
struct Search<'a> {
    images: &'a Images,
    /// The questions file.
    path: &'a Path,
    question: &'a Id,
    picture: &'a Picture,
    saved: Option<&'a Entry<Saved>>,
}

impl<'a> Search<'a> {
    fn new(images: &'a Images, path: &'a Path, Asked { id, picture, .. }: &'a Asked) -> Result<Self> {
        Ok(Self { images, path, question: id, picture, saved: images.extracted.find(picture.names())? })
    }

    fn run(&self, check_file: bool) -> Result<Found> {
        let (images, saved) = (self.images, self.saved.map(|entry| &entry.value));
        let (words, ocr) = self.words()?;
        let (objects, object_features) = match (images.objects.find(self.picture.names())?, saved) {
            (Some(entry), _) => {
                let record = entry.value.open()?;
                let features = record.features()?;
                let marks = objects::read(&record, features.shape().0, images.labels.as_ref(), self.picture)?;
                (self.finish(&marks, |problem| entry.error(problem))?, Some(features))
            }
            (None, Some(saved)) => (saved.objects.clone(), saved.visual.objects.clone()),
            (None, None) => Default::default(),
        };
        let patches = saved.and_then(|saved| saved.visual.patches.clone());
        let visual = Visual { ocr, objects: object_features, patches };
        let lacks_features = (visual.ocr.is_none()
            && !images.ocr_features.is_empty()
            && (words.is_some() || !images.allow_missing_ocr))
            || (visual.objects.is_none() && !images.objects.is_empty())
            || (visual == Visual::default() && images.extracted_features);
        let file = if check_file { self.file()?.map(|entry| entry.value.clone()) } else { None };
        let lacks_file = check_file && images.folder.is_some() && file.is_none();

        Ok(Found { words, objects, visual, lacks_features, file, lacks_file })
    }

    /// The words and their features. Features are only ever given to the words that they were made for.
    fn words(&self) -> Result<(Option<Words>, Option<Features>)> {
        let in_question = |problem| question_error(self.path, self.question, problem);
        let inline =
            self.picture.words.as_ref().map(|words| words.as_ref().map_err(|p| in_question(p.clone())));
        let (inline, saved) = (inline.transpose()?, self.saved.map(|entry| &entry.value));
        let given = match self.images.ocr.images.find(self.picture.names())? {
            Some(entry) => Some(self.finish(&entry.value, |problem| entry.error(problem))?),
            None => saved.map(|saved| saved.words.clone()),
        };
        let or_inline = |words: Option<Words>| match (words, inline) {
            (None, Some(inline)) => self.finish(inline, in_question).map(Some),
            (words, _) => Ok(words),
        };

        let Some(entry) = self.images.ocr_features.find(self.picture.names())? else {
            let saved = saved.filter(|saved| given.as_ref() == Some(&saved.words));
            return Ok((or_inline(given)?, saved.and_then(|saved| saved.visual.ocr.clone())));
        };
        let record = entry.value.open()?;
        let words = match (given, record.words()?) {
            (Some(given), Some(own)) if !same_texts(&own, given.iter().map(|word| word.text.as_str())) => {
                return Err(entry.error("has features for other words than its OCR has"));
            }
            // TAP's imdb files keep Rosetta's words, while its features and their words are Microsoft's.
            (None, Some(own))
                if inline.is_none_or(|inline| !inline.has_boxes() || !same_texts(&own, inline.texts())) =>
            {
                Some(self.finish(&own, |problem| entry.error(problem))?)
            }
            (given, _) => or_inline(given)?,
        };
        let features = record.features()?;
        match (&words, features.shape().0) {
            (Some(words), rows) if rows != words.len() => {
                Err(entry.error(format!("has {} OCR words but {rows} rows of features", words.len())))
            }
            (Some(_), _) => Ok((words, Some(features))),
            (None, _) => Ok((None, None)),
        }
    }

    fn finish(&self, marks: &Marks, error: impl FnOnce(String) -> DataError) -> Result<Words> {
        marks.finish(if marks.needs_size() { self.size()? } else { None }).map_err(error)
    }

    fn size(&self) -> Result<Option<Size>> {
        if let Some(size) = self.picture.size.or(self.saved.map(|entry| entry.value.size)) {
            return Ok(Some(size));
        }
        Ok(self
            .file()?
            .map(|entry| upright_size(&entry.file))
            .transpose()?
            .map(|(width, height)| [width.into(), height.into()]))
    }

    fn file(&self) -> Result<Option<&'a Entry<Id>>> {
        let Some(folder) = &self.images.folder else { return Ok(None) };
        folder.files.find(self.picture.names())
    }
}

/// MMF lower-cases words at some stages and not at others.
fn same_texts<'a>(marks: &Marks, texts: impl Iterator<Item = &'a str>) -> bool {
    marks.texts().map(str::to_lowercase).eq(texts.map(str::to_lowercase))
}
