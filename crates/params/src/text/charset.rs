use super::{LARGEST, file_error, invalid};
use encoding_rs::{Encoding, UTF_8};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use strait_runtime::Result;

/// Oracle's and Windows' names, where the Web's differ.
const ALIASES: &[(&str, &str)] = &[
    ("AL32UTF8", "utf-8"),
    ("US7ASCII", "utf-8"),
    ("ZHS16GBK", "gbk"),
    ("ZHS32GB18030", "gb18030"),
    ("CP936", "gbk"),
    ("WINDOWS-936", "gbk"),
    ("ZHT16BIG5", "big5"),
    ("WINDOWS-950", "big5"),
    ("JA16SJIS", "shift_jis"),
    ("WINDOWS-932", "shift_jis"),
    ("JA16EUC", "euc-jp"),
    ("KO16MSWIN949", "euc-kr"),
    ("WE8MSWIN1252", "windows-1252"),
    ("WE8ISO8859P1", "windows-1252"),
    ("WE8ISO8859P15", "iso-8859-15"),
    ("EE8MSWIN1250", "windows-1250"),
    ("CL8MSWIN1251", "windows-1251"),
];

pub fn named(name: &str) -> Result<&'static Encoding> {
    let label = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map_or(name, |(_, label)| label);
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        invalid(format!("CHARSET {name} is unknown")).remedy("use a name such as GBK, or save the file as UTF-8")
    })
}

/// The name after a CHARSET that comes before every other parameter.
fn declared(bytes: &[u8]) -> Option<String> {
    let mut lines = bytes.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    // The line may end in a comment in the very character set that it names.
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"--"))?.utf8_chunks().next()?.valid();
    let mut words = first.split(|c: char| c.is_whitespace() || ",;'\"".contains(c)).filter(|word| !word.is_empty());
    words.next().filter(|word| word.eq_ignore_ascii_case("CHARSET")).and(words.next()).map(str::to_owned)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| file_error("read", path, &error))?;
    if bytes.len() > LARGEST {
        return Err(invalid(format!("{} is over 16 MB, so it is no parameter file", path.display()))
            .remedy("check that this is the file you meant"));
    }
    Ok(bytes)
}

/// A file's text with `\n` line ends, and the character set of the files that it includes. `inherited` is that of the
/// file that includes this one.
pub fn read_text(path: &Path, inherited: Option<&'static Encoding>) -> Result<(String, Option<&'static Encoding>)> {
    let bytes = read_bytes(path)?;
    let charset =
        declared(&bytes).map(|name| named(&name)).transpose().map_err(|error| error.context(path.display()))?;
    // A CHARSET that can be read byte by byte is not in UTF-16, whatever it says.
    let charset = charset.map(Encoding::output_encoding).or(inherited);
    let (text, encoding, is_damaged) = charset.unwrap_or(UTF_8).decode(&bytes);
    let text = text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n");
    // Comments in some other character set are common, and harmless.
    let is_unreadable = |line: &str| {
        let code = line.split("--").next().unwrap_or_default();
        let comment_may_be_quoted = code.matches(['\'', '"']).count() % 2 == 1;
        line.contains('\0') || (is_damaged && (if comment_may_be_quoted { line } else { code }).contains('\u{fffd}'))
    };
    match text.lines().position(is_unreadable) {
        None => Ok((text, charset)),
        Some(index) => {
            Err(invalid(format!("{}:{}: this line is not {} text", path.display(), index + 1, encoding.name()))
                .remedy("save the file as UTF-8, or name its character set on its first line, such as: CHARSET GBK"))
        }
    }
}
