//! Which static pods to run, from the files, from what they last held, and from what was found running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodeling_agent::pods::StaticPodSet;
use nodeling_model::digest::hash;
use nodeling_model::text::printable;

use super::adoption::{Likeness, likeness};
use super::directory;
use super::found::FoundStaticPod;
use super::manifest::Manifest;
use super::records::Records;
use crate::pod::WholePod;

pub struct Source {
    path: PathBuf,
    node: String,
    records: Records,
    files: BTreeMap<PathBuf, ManifestFile>,
    /// Why the path cannot be listed.
    error: Option<String>,
    /// What was last wanted, or at the start what has a record.
    current: Vec<Manifest>,
    /// Neither wanted nor given up yet.
    found: Vec<FoundStaticPod>,
    has_read: bool,
    warnings: Vec<String>,
}

#[derive(Default)]
pub struct Preview {
    pub wanted: Vec<Manifest>,
    pub has_unread_file: bool,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct ManifestFile {
    /// Of its bytes, or of why they cannot be read. So each version is parsed, and complained of, once.
    hash: Option<u64>,
    /// Its last version that was valid.
    manifest: Option<Manifest>,
}

impl Source {
    pub fn new(path: PathBuf, root: &Path, node: &str, found: Vec<FoundStaticPod>) -> Self {
        Self {
            path,
            node: node.to_owned(),
            records: Records::new(root),
            files: BTreeMap::new(),
            error: None,
            current: Vec::new(),
            found,
            has_read: false,
            warnings: Vec::new(),
        }
    }

    /// `None` if no file has changed since the last call. It blocks.
    pub fn read(&mut self, is_being_written: &mut dyn FnMut(&Path) -> bool) -> Option<StaticPodSet<WholePod>> {
        let is_first = !std::mem::replace(&mut self.has_read, true);
        if is_first {
            self.load_records();
        }
        if !self.read_files(is_being_written) && !is_first {
            return None;
        }
        let wanted = self.choose();
        let left_over = self.give_up_found(&wanted);
        if let Err(error) = self.records.keep(&wanted) {
            let directory = self.records.directory.display();
            self.warnings.push(format!("cannot keep copies of the static pods in {directory}: {error}; make room"));
        }
        self.current = wanted;
        let wanted = self.current.iter().filter_map(Manifest::to_pod).collect();
        Some(StaticPodSet { wanted, left_over, is_complete: self.found.is_empty() && self.error.is_none() })
    }

    /// What a first [`Self::read`] would want. It blocks, and writes nothing.
    pub fn preview(mut self) -> Preview {
        self.load_records();
        self.read_files(&mut |_| false);
        Preview { wanted: self.choose(), has_unread_file: self.has_unread_file(), warnings: self.take_warnings() }
    }

    fn load_records(&mut self) {
        self.current = self.found.iter().filter_map(|pod| self.records.load(&pod.uid)).collect();
        for manifest in self.current.iter().filter(|manifest| manifest.node == self.node) {
            let file = ManifestFile { hash: None, manifest: Some(manifest.clone()) };
            self.files.insert(PathBuf::from(&manifest.file), file);
        }
    }

    fn has_unread_file(&self) -> bool {
        self.error.is_some() || self.files.values().any(|file| file.manifest.is_none())
    }

    /// Lines for the log.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.warnings.drain(..).map(|warning| printable(&warning).into_owned()).collect()
    }

    /// True if anything has changed.
    fn read_files(&mut self, is_being_written: &mut dyn FnMut(&Path) -> bool) -> bool {
        let listing = directory::list(&self.path);
        let mut changed = self.error.as_ref() != listing.as_ref().err();
        self.error = listing.clone().err();
        if let Some(error) = &self.error {
            if changed {
                self.warnings.push(format!("static pods stay as they are: {error}"));
            }
            return changed;
        }
        let (paths, known) = (listing.unwrap_or_default(), self.files.len());
        self.files.retain(|path, _| paths.contains(path) || is_being_written(path));
        changed |= self.files.len() != known;
        for path in paths {
            let bytes = directory::read(&path);
            let (file, hash) = (self.files.entry(path.clone()).or_default(), Some(hash(&bytes)));
            if file.hash == hash || is_being_written(&path) {
                continue;
            }
            (file.hash, changed) = (hash, true);
            match bytes.and_then(|bytes| Manifest::read(&path, &bytes, &self.node, &mut self.warnings)) {
                Ok(manifest) => file.manifest = Some(manifest),
                Err(error) => self.warnings.push(match &file.manifest {
                    Some(last) => format!("the static pod {} stays as it was: {error}", last.describe()),
                    None => format!("a static pod is not run: {error}"),
                }),
            }
        }
        changed
    }

    /// One pod of each name. A backup beside a file takes nothing over: the file in use comes first, and then names do.
    fn choose(&mut self) -> Vec<Manifest> {
        let mut candidates: Vec<_> = self.files.values().filter_map(|file| file.manifest.as_ref()).collect();
        let is_in_use = |it: &Manifest| self.current.iter().any(|used| used.file == it.file && used.is_named_as(it));
        let is_mirrored =
            |it: &Manifest| self.adoptable(it).is_some_and(|(likeness, _)| likeness == Likeness::Mirrored);
        candidates.sort_by_key(|manifest| !is_in_use(manifest) && !is_mirrored(manifest));
        let mut chosen: Vec<Manifest> = Vec::new();
        for manifest in candidates {
            match chosen.iter().find(|first| first.is_named_as(manifest)) {
                Some(first) => self.warnings.push(format!(
                    "{} is ignored, as the static pod {} comes from {}; move one of the two out, or rename its pod",
                    manifest.file,
                    first.describe(),
                    first.file
                )),
                None => chosen.push(self.with_identity(manifest)),
            }
        }
        chosen
    }

    /// A pod that already exists with this content keeps its UID.
    fn with_identity(&self, manifest: &Manifest) -> Manifest {
        let adopted = self.adoptable(manifest).map(|(_, pod)| &pod.uid);
        // A kubelet that has been back has stopped our pod, and runs its own from the same file.
        let is_superseded =
            |used: &Manifest| adopted.is_some() && self.found.iter().any(|pod| pod.uid == used.uid && !pod.is_running);
        if let Some(same) = self.current.iter().rfind(|used| used.digest == manifest.digest && !is_superseded(used)) {
            return Manifest { file: manifest.file.clone(), ..same.clone() };
        }
        Manifest { uid: adopted.unwrap_or(&manifest.digest).clone(), ..manifest.clone() }
    }

    /// The pod that a kubelet made from this file.
    fn adoptable(&self, manifest: &Manifest) -> Option<(Likeness, &FoundStaticPod)> {
        let is_kubelets = |pod: &FoundStaticPod| pod.is_running && !self.current.iter().any(|used| used.uid == pod.uid);
        let named = self.found.iter().filter(|pod| is_kubelets(pod) && manifest.is_named(&pod.namespace, &pod.name));
        let (likeness, pod) = named.map(|pod| (likeness(manifest, pod), pod)).max_by_key(|(likeness, _)| *likeness)?;
        (likeness >= Likeness::Untouched).then_some((likeness, pod))
    }

    /// Returns the pods that were found and are to be stopped.
    fn give_up_found(&mut self, wanted: &[Manifest]) -> Vec<WholePod> {
        let has_unread_file = self.has_unread_file();
        let mut left_over = Vec::new();
        for pod in std::mem::take(&mut self.found) {
            let successor = wanted.iter().find(|manifest| manifest.is_named(&pod.namespace, &pod.name));
            if successor.is_some_and(|manifest| manifest.uid == pod.uid) {
                continue;
            }
            if let Some(recorded) = self.current.iter().find(|manifest| manifest.uid == pod.uid) {
                left_over.extend(recorded.to_pod().map(|pod| pod.spec));
            } else if pod.is_running && successor.is_none() && has_unread_file {
                self.warnings.push(format!(
                    "the static pod {}/{} is left alone, and no orphaned pod is removed, until every file in {} can be \
                     read or has been moved out",
                    pod.namespace,
                    pod.name,
                    self.path.display()
                ));
                self.found.push(pod);
            } else {
                left_over.extend(pod.outline());
            }
        }
        left_over
    }
}
