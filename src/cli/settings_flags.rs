//! The table of settings as command-line flags. clap finds them and prints their help; `settings` gives them meaning.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use nodeling_agent::settings::{Key, Layer, ValueType, known_flags, split_flag};

/// The settings that a command takes.
pub trait Selection {
    const KEYS: &[Key];
    /// Whether the kubelet's other flags are accepted too.
    const KUBELET_FLAGS: bool = false;
}

pub struct Everything;

impl Selection for Everything {
    const KEYS: &[Key] = Key::WITH_CONTAINERS;
    const KUBELET_FLAGS: bool = true;
}

pub type SettingsFlags = Flags<Everything>;

/// To be flattened into a command's arguments.
pub struct Flags<S> {
    words: Vec<String>,
    selection: PhantomData<S>,
}

impl<S> Clone for Flags<S> {
    fn clone(&self) -> Self {
        Self { words: self.words.clone(), selection: PhantomData }
    }
}

impl<S> Flags<S> {
    /// Each as `--name=value`.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    pub fn layer(&self) -> Layer {
        Layer::from_words(&self.words)
    }
}

/// The dashes keep these IDs from colliding with those of the command's own arguments.
fn id(name: &str) -> String {
    format!("--{name}")
}

fn flag(name: &'static str, value_type: ValueType) -> Arg {
    let flag = Arg::new(id(name)).long(name).action(ArgAction::Append);
    match value_type {
        ValueType::Bool => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
        _ => flag.allow_negative_numbers(true),
    }
}

fn documented(key: Key) -> Arg {
    let help = match key.default_text() {
        "" | "false" => key.help().to_owned(),
        default => format!("{} [default: {default}]", key.help()),
    };
    let hint = match key.placeholder() {
        "FILE" => ValueHint::FilePath,
        "DIR" => ValueHint::DirPath,
        _ => ValueHint::Other,
    };
    let flag = flag(key.name(), key.value_type()).help(help).value_name(key.placeholder()).value_hint(hint);
    let heading = if key.is_for_containers() {
        "Containers (with --runtime cri)".to_owned()
    } else {
        format!("{:?}", key.group())
    };
    flag.help_heading(heading).short((key == Key::Verbosity).then_some('v'))
}

/// The kubelet's hundred other flags, and every flag's spelling with `_`, are declared only when they were typed.
/// Declaring them all for each command would cost the idle agent memory.
fn accept_as_typed(mut command: Command) -> Command {
    for word in std::env::args_os().filter_map(|word| word.into_string().ok()) {
        let Some((name, _)) = split_flag(&word) else { continue };
        let Some((name, value_type)) = known_flags().find(|(known, _)| *known == name) else { continue };
        if !command.get_arguments().any(|declared| declared.get_long() == Some(name)) {
            command = command.arg(flag(name, value_type).hide(true));
        }
        let typed = word.trim_start_matches('-').split('=').next().unwrap_or_default();
        if typed.contains('_') {
            let lacks = |flag: &Arg| flag.get_long() == Some(name) && flag.get_all_aliases().is_none();
            command = command.mut_args(|flag| if lacks(&flag) { flag.alias(typed.to_owned()) } else { flag });
        }
    }
    command
}

impl<S: Selection> clap::Args for Flags<S> {
    fn augment_args(command: Command) -> Command {
        let keys = S::KEYS.iter().copied().filter(|key| key.is_flag() && !key.is_only_audited());
        let command = command.args(keys.map(documented));
        if S::KUBELET_FLAGS { accept_as_typed(command) } else { command }
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S> clap::FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = matches.ids().map(clap::Id::as_str).filter(|id| id.starts_with("--"));
        let words = flags.flat_map(|flag| {
            matches.get_many::<String>(flag).into_iter().flatten().map(move |value| format!("{flag}={value}"))
        });
        Ok(Self { words: words.collect(), selection: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
