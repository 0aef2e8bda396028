//! The forms of name that redaction understands. Any other is aliased whole.

use std::ops::Range;

use crate::python::cells;

/// Made-up file names that are the same for everyone, without their angle brackets.
const STOCK_NAMES: &[&str] = &[
    "__array_function__ internals",
    "console",
    "eval_with_key",
    "generated",
    "input",
    "lambda",
    "stdin",
    "string",
    "template",
    "timed eval",
    "timed exec",
    "unknown",
];

/// How the ones that end in a counter or a hash begin.
const NUMBERED_NAMES: &[&str] = &[
    "decorator-gen-",
    "ipython-input-",
    "python-input-",
    "stdin-",
    "string-",
];

/// Whether a path has only what people put in the names of their files and folders.
pub fn is_plain(path: &str) -> bool {
    (path.chars()).all(|letter| letter.is_alphanumeric() || "/._-+, ()[]".contains(letter))
}

/// The stock name that a made-up file name starts with. Whatever follows it may be private.
pub fn stock_name(file: &str) -> Option<&str> {
    if cells::is_name(file) {
        return Some(file);
    }
    let (name, rest) = file.strip_prefix('<')?.split_once('>')?;
    let is_number = |it: &str| it.len() <= 24 && it.chars().all(|it| it.is_ascii_hexdigit());
    let is_numbered = (NUMBERED_NAMES.iter())
        .filter_map(|start| name.strip_prefix(start))
        .any(|numbers| numbers.splitn(2, '-').all(is_number));
    let is_frozen = name.strip_prefix("frozen ").is_some_and(|module| {
        (module.chars()).all(|letter| letter.is_ascii_alphanumeric() || "._".contains(letter))
    });
    // As in `<eval_with_key>.3`.
    let counter = (rest.strip_prefix('.'))
        .map(|it| it.bytes().take_while(u8::is_ascii_digit).count())
        .filter(|&digits| digits > 0);
    let end = name.len() + "<>".len() + counter.map_or(0, |digits| digits + 1);
    (STOCK_NAMES.contains(&name) || is_numbered || is_frozen).then(|| &file[..end])
}

/// Where the first word of `text` names something on another system, without the punctuation
/// around it.
pub fn foreign_word(text: &str) -> Option<Range<usize>> {
    let start = text.len() - text.trim_start_matches(['"', '\'', '`', '(', '[']).len();
    let rest = &text[start..];
    let word = rest.split(char::is_whitespace).next()?;
    if !is_foreign(word) {
        return None;
    }
    let whole = &rest[..with_spaces(&text[..start], rest, word.len())];
    let name = whole.trim_end_matches(['"', '\'', '`', ')', ']', '.', ',', ';', ':']);
    Some(start..start + name.len())
}

fn is_foreign(word: &str) -> bool {
    let starts_name = |it: &str| it.starts_with(char::is_alphanumeric);
    let (head, _) = word.split_once('/').unwrap_or((word, ""));
    let has_folders = head.len() < word.len();
    // A URL, `C:/` or `host:/`.
    let has_scheme = word.contains("://") || has_folders && head.ends_with(':');
    // But not an escape, as in a quoted `0\r`.
    let has_backslash = (word.split('\\').skip(1)).any(|part| {
        part.chars()
            .take(2)
            .filter(|it| it.is_alphanumeric())
            .count()
            == 2
    });
    let has_query =
        (word.split_once('?')).is_some_and(|(_, it)| starts_name(it) && it.contains('='));
    let has_login =
        head.contains('@') && (has_folders || head.contains(':') && !head.contains("::"));
    let is_share = word.strip_prefix("//").is_some_and(starts_name);
    let is_others_home = has_folders && head.strip_prefix('~').is_some_and(starts_name);
    let climbs_out =
        !matches!(head, "" | ".." | "~") && word.contains("/../") && !head.contains('=');
    has_scheme
        || has_backslash
        || has_query
        || has_login
        || is_share
        || is_others_home
        || climbs_out
}

/// The length of the path that `rest` starts with, whose first space is at `first_word`. It runs
/// to a closing quote, or on through words that look like more of it.
pub fn with_spaces(before: &str, rest: &str, first_word: usize) -> usize {
    /// In one folder's name.
    const MOST_SPACES: usize = 3;
    let quote = before.chars().next_back().filter(|it| "\"'`".contains(*it));
    if let Some(end) = quote.and_then(|quote| rest.find(quote)) {
        return end.max(first_word);
    }
    let mut end = first_word;
    while rest[end..].starts_with(' ') && !has_ended(&rest[..end]) {
        let mut reach = end;
        let words = rest[end + 1..].split(' ').take(MOST_SPACES);
        let goes_on = words
            .take_while(|word| word.starts_with(char::is_alphanumeric))
            .inspect(|word| reach += 1 + word.len())
            .any(|word| word.contains(['/', '\\']));
        if !goes_on {
            break;
        }
        end = reach;
    }
    end
}

fn has_ended(path: &str) -> bool {
    path.ends_with([',', ';', ':', '.']) || looks_like_file(path)
}

pub fn looks_like_file(path: &str) -> bool {
    let code = [
        "so", "py", "c", "cc", "cpp", "cu", "cuh", "h", "hpp", "ptx", "cubin", "fatbin",
    ];
    let mut endings = super::paths::base_name(path).split(['.', ':']).skip(1);
    endings.any(|ending| code.contains(&ending))
}
