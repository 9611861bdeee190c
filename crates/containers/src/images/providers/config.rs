//! The `CredentialProviderConfig` file, or a directory of them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeling_agent::document::{Document, Tree};
use nodeling_agent::error::{Error, Result};
use nodeling_model::text::{printable, quoted, suggest};
use nodeling_model::{duration, names};

use crate::images::keyring::{split_host, split_port};

const MAX_FILE_SIZE: u64 = 1 << 20;
/// Only the first of each has `tokenAttributes`.
const FILE_VERSIONS: [&str; 3] =
    ["kubelet.config.k8s.io/v1", "kubelet.config.k8s.io/v1beta1", "kubelet.config.k8s.io/v1alpha1"];
const PLUGIN_VERSIONS: [&str; 3] = [
    "credentialprovider.kubelet.k8s.io/v1",
    "credentialprovider.kubelet.k8s.io/v1beta1",
    "credentialprovider.kubelet.k8s.io/v1alpha1",
];
const REQUIRED_KEYS: &str = "requiredServiceAccountAnnotationKeys";
const OPTIONAL_KEYS: &str = "optionalServiceAccountAnnotationKeys";

/// It has no `Debug`, since arguments and variables may be secret.
pub struct ProviderConfig {
    pub name: String,
    pub program: PathBuf,
    pub api_version: &'static str,
    pub match_images: Vec<String>,
    pub default_cache_duration: Duration,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub token: Option<TokenAttributes>,
}

pub struct TokenAttributes {
    pub audience: String,
    /// `cacheType: Token`. Otherwise the pods of one service account share an answer.
    pub cache_by_token: bool,
    pub require_service_account: bool,
    pub required_annotations: Vec<String>,
    pub optional_annotations: Vec<String>,
}

/// It blocks.
pub fn read(config: &Path, bin_dir: &Path) -> Result<Vec<ProviderConfig>> {
    let mut providers: Vec<ProviderConfig> = Vec::new();
    for file in files(config)? {
        let document = Document::read(&file, MAX_FILE_SIZE)?;
        let trees = document.trees()?;
        let tree =
            trees.first().ok_or_else(|| document.place(1).error("it is empty; write a CredentialProviderConfig"))?;
        if let Some(second) = trees.get(1) {
            tracing::warn!("{}", second.place().error("only the first document is read, as by the kubelet"));
        }
        Fields(tree).one_of("kind", &["CredentialProviderConfig"])?;
        let fields = Fields::of(tree, &["apiVersion", "kind", "providers"])?;
        let has_tokens = fields.one_of("apiVersion", &FILE_VERSIONS)? == FILE_VERSIONS[0];
        for item in fields.list("providers")? {
            let provider = provider(item, bin_dir, has_tokens)?;
            if providers.iter().any(|earlier| earlier.name == provider.name) {
                return Err(Fields(item).error("name", &format!("{} is given twice; keep one", quoted(&provider.name))));
            }
            providers.push(provider);
        }
    }
    if providers.is_empty() {
        let fix = "list one under providers in a .yaml, .yml or .json file, or remove the flag";
        return Err(Error::input(format!("--image-credential-provider-config: {config:?} has no provider; {fix}")));
    }
    Ok(providers)
}

fn files(config: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error: std::io::Error| {
        Error::input(format!("--image-credential-provider-config: cannot read {config:?}: {error}; correct the path"))
    };
    if !config.metadata().map_err(unreadable)?.is_dir() {
        return Ok(vec![config.to_owned()]);
    }
    let mut files = std::collections::BTreeSet::new();
    for entry in config.read_dir().map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        if path.extension().is_some_and(|it| it == "json" || it == "yaml" || it == "yml") && !path.is_dir() {
            files.insert(path);
        }
    }
    Ok(files.into_iter().collect())
}

fn provider(tree: &Tree, bin_dir: &Path, has_tokens: bool) -> Result<ProviderConfig> {
    let known = ["name", "apiVersion", "matchImages", "defaultCacheDuration", "args", "env", "tokenAttributes"];
    let fields = Fields::of(tree, &known)?;
    let name = fields.required("name", "give the plugin's file name")?;
    if name.contains(['/', ' ']) || matches!(name, "." | "..") {
        return Err(fields.error("name", &format!("{} is not a file name without spaces; give one", quoted(name))));
    }
    let api_version = fields.one_of("apiVersion", &PLUGIN_VERSIONS)?;
    let match_images = fields.texts("matchImages")?;
    if match_images.is_empty() {
        return Err(fields.error("matchImages", "it is missing; list registries, such as \"*.registry.example\""));
    }
    for pattern in &match_images {
        let (host, port) = split_port(split_host(pattern).0);
        let problem = |why| {
            let fix = "write HOST[:PORT][/PATH], with * only in the host";
            fields.error("matchImages", &format!("{} {why}; {fix}", quoted(pattern)))
        };
        if host.contains(char::is_whitespace) || !port.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(problem("is not valid"));
        } else if host.is_empty() || pattern.contains("://") || split_host(pattern).1.contains(['*', ':', '@']) {
            // The kubelet takes it without a word.
            tracing::warn!("{}", problem("matches no image"));
        }
    }
    let cache_duration = fields.required("defaultCacheDuration", "give a duration such as 12h, or 0s for no cache")?;
    let default_cache_duration =
        duration::parse(cache_duration).map_err(|why| fields.error("defaultCacheDuration", &why.to_string()))?;
    let mut env = Vec::new();
    for variable in fields.list("env")? {
        if !variable.is_map() || variable.entries().any(|(key, _)| key != "name" && key != "value") {
            return Err(variable.place().error("env: write each variable as {name: NAME, value: VALUE}"));
        }
        let text = |key| Fields(variable).text(key).map(str::to_owned);
        env.push((text("name")?, text("value")?));
    }
    let token = fields.get("tokenAttributes").map(token_attributes).transpose()?;
    if token.is_some() && !(has_tokens && api_version == PLUGIN_VERSIONS[0]) {
        let fix = format!("it needs a file of {} and a plugin of {}", FILE_VERSIONS[0], PLUGIN_VERSIONS[0]);
        return Err(fields.error("tokenAttributes", &fix));
    }
    let (args, program) = (fields.texts("args")?, bin_dir.join(name));
    if !program.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0) {
        let fix = "install the plugin, make it executable, or correct --image-credential-provider-bin-dir";
        return Err(fields.error("name", &format!("{program:?} is not a program; {fix}")));
    }
    let name = printable(name).into_owned();
    Ok(ProviderConfig { name, program, api_version, match_images, default_cache_duration, args, env, token })
}

fn token_attributes(tree: &Tree) -> Result<TokenAttributes> {
    let known = ["serviceAccountTokenAudience", "cacheType", "requireServiceAccount", REQUIRED_KEYS, OPTIONAL_KEYS];
    let fields = Fields::of(tree, &known)?;
    let require = fields.get("requireServiceAccount").and_then(Tree::boolean);
    let attributes = TokenAttributes {
        audience: fields.required("serviceAccountTokenAudience", "give the audience that the plugin expects")?.into(),
        cache_by_token: fields.one_of("cacheType", &["ServiceAccount", "Token"])? == "Token",
        require_service_account: require.ok_or_else(|| fields.error("requireServiceAccount", "write true or false"))?,
        required_annotations: fields.texts(REQUIRED_KEYS)?,
        optional_annotations: fields.texts(OPTIONAL_KEYS)?,
    };
    if !attributes.require_service_account && !attributes.required_annotations.is_empty() {
        return Err(fields.error(REQUIRED_KEYS, "it needs requireServiceAccount: true"));
    }
    let mut seen = Vec::new();
    for (field, keys) in
        [(REQUIRED_KEYS, &attributes.required_annotations), (OPTIONAL_KEYS, &attributes.optional_annotations)]
    {
        for key in keys {
            names::check_key(&key.to_ascii_lowercase()).map_err(|why| fields.error(field, &why.to_string()))?;
            if seen.contains(&key) {
                return Err(fields.error(field, &format!("{} is given twice; keep one", quoted(key))));
            }
            seen.push(key);
        }
    }
    Ok(attributes)
}

/// A map in the file. Unlike serde's, these errors quote no value of the wrong type, which could be a secret.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a Tree);

impl<'a> Fields<'a> {
    fn of(tree: &'a Tree, known: &[&str]) -> Result<Self> {
        if !tree.is_map() {
            return Err(tree.place().error(format!("expected a map, with keys such as {}", known[0])));
        }
        for (place, (key, value)) in tree.entries().enumerate() {
            if !known.contains(&key) {
                return Err(value.place().error(format!("unknown key {}; {}", quoted(key), suggest(key, known))));
            } else if tree.entries().take(place).any(|(earlier, _)| earlier == key) {
                return Err(value.place().error(format!("the key {key} is given twice; keep one")));
            }
        }
        Ok(Self(tree))
    }

    fn get(self, key: &str) -> Option<&'a Tree> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn error(self, key: &str, message: &str) -> Error {
        self.0.get(key).unwrap_or(self.0).place().error(format!("{key}: {message}"))
    }

    /// Empty if it is absent.
    fn text(self, key: &str) -> Result<&'a str> {
        self.get(key).map_or(Some(""), Tree::text).ok_or_else(|| self.error(key, "expected text; put it in quotes"))
    }

    fn required(self, key: &str, fix: &str) -> Result<&'a str> {
        match self.text(key)? {
            "" => Err(self.error(key, &format!("it is missing; {fix}"))),
            text => Ok(text),
        }
    }

    fn one_of(self, key: &str, known: &[&'static str]) -> Result<&'static str> {
        let fix = format!("write {}", known.join(" or "));
        let text = self.required(key, &fix)?;
        let found = known.iter().find(|word| **word == text);
        found.copied().ok_or_else(|| self.error(key, &format!("unknown value {}; {fix}", quoted(text))))
    }

    fn list(self, key: &str) -> Result<&'a [Tree]> {
        match self.get(key) {
            Some(value) if !value.is_list() => Err(self.error(key, "expected a list; put - before each item")),
            value => Ok(value.map_or(&[], Tree::items)),
        }
    }

    fn texts(self, key: &str) -> Result<Vec<String>> {
        let not_text = |item: &Tree| item.place().error(format!("{key}: expected text; put the item in quotes"));
        self.list(key)?.iter().map(|item| item.text().map(str::to_owned).ok_or_else(|| not_text(item))).collect()
    }
}
