//! Describes how text becomes a model's input: a vocabulary, and the tokenizer that goes with it.
//!
//! | The file has | Example |
//! |---|---|
//! | A token on each line, whose id is its line's number from 0 | `the` |
//! | A token and its id on each line | `the 3` |
//! | JSON | `["", "[UNK]", "the"]`, `{"the": 3}` |

use std::collections::BTreeMap;

use tflc_ir::Graph;
use tflc_schema::metadata as fb;

use super::MetadataOptions;
use super::document::{self, Document};
use crate::{Error, Result, text};

/// This splits at all but letters, digits and apostrophes, as MediaPipe's own text models do.
const DEFAULT_DELIMITERS: &str = r"[^\w\']+";

/// Ids may leave gaps for reserved tokens. Higher numbers are more likely counts of occurrences.
const MAX_UNUSED_IDS: usize = 1000;

/// A token that MediaPipe's word tokenizer looks for, with its names in training tools.
struct SpecialToken {
    name: &'static str,
    aliases: &'static [&'static str],
}

const SPECIAL_TOKENS: [SpecialToken; 2] = [
    SpecialToken {
        name: "<PAD>",
        aliases: &["", "[PAD]", "<pad>"],
    },
    SpecialToken {
        name: "<UNKNOWN>",
        aliases: &["[UNK]", "<unk>", "<UNK>", "<OOV>", "<oov>"],
    },
];

/// The tokens by their ids.
type Tokens = BTreeMap<usize, String>;

pub fn describe(document: &mut Document, graph: &Graph, options: &MetadataOptions) -> Result<()> {
    let Some(path) = &options.vocabulary else {
        return Ok(());
    };
    let tokens = parse(&text::read_file(path)?).map_err(|error| error.about(text::path(path)))?;
    let mut types = graph.inputs().iter().map(|port| graph.dtype(port.value));
    if !types.any(|dtype| dtype.is_integer()) {
        let cause = "a vocabulary gives integer ids, but the model has no integer input";
        return Err(Error::usage(cause));
    }
    if has(&tokens, "[CLS]") && has(&tokens, "[SEP]") {
        describe_word_pieces(document, &tokens)
    } else {
        let delimiters = options.delimiters.as_deref().unwrap_or(DEFAULT_DELIMITERS);
        describe_words(document, &tokens, delimiters)
    }
}

fn has(tokens: &Tokens, wanted: &str) -> bool {
    tokens.values().any(|token| token == wanted)
}

/// BERT's tokenizer takes a token's id from its line's number.
fn describe_word_pieces(document: &mut Document, tokens: &Tokens) -> Result<()> {
    let mut lines = Vec::new();
    for (&id, token) in tokens {
        // The reader skips empty lines, which would shift the later ids.
        if !token.is_empty() {
            lines.extend((lines.len()..id).map(|unused| format!("[unused_{unused}]\n")));
            lines.push(format!("{token}\n"));
        }
    }
    name_bert_inputs(&mut document.inputs)?;
    document.graph.input_process_units = None;
    let mut bert = Box::<fb::BertTokenizerOptionsT>::default();
    bert.vocab_file = Some(vec![add_file(document, lines.concat())]);
    let unit = fb::ProcessUnitOptionsT::BertTokenizerOptions(bert);
    document::set_unit(&mut document.graph.input_process_units, unit);
    Ok(())
}

/// MediaPipe finds BERT's three inputs by their names in the metadata.
fn name_bert_inputs(inputs: &mut [fb::TensorMetadataT]) -> Result<()> {
    let mut taken = Vec::new();
    for input in inputs {
        let name = input.name.as_deref().unwrap_or_default().to_lowercase();
        let role = if name.contains("mask") {
            "mask"
        } else if name.contains("segment") || name.contains("type") {
            "segment_ids"
        } else {
            "ids"
        };
        if taken.contains(&role) {
            let cause = "the names of the inputs do not tell the ids, mask and segments apart";
            return Err(Error::usage(cause).help(
                "give each the `name` \"ids\", \"mask\" or \"segment_ids\" under \
                 [metadata.inputs.NAME] in a recipe",
            ));
        }
        taken.push(role);
        input.name = Some(role.into());
    }
    Ok(())
}

/// The word tokenizer reads a word, a space and an id from each line.
fn describe_words(document: &mut Document, tokens: &Tokens, delimiters: &str) -> Result<()> {
    let [input] = &mut document.inputs[..] else {
        let cause = "a vocabulary of words is for a model with one input, and one for BERT has \
                     [CLS] and [SEP]";
        return Err(Error::usage(cause));
    };
    input.process_units = None;
    let mut content = String::new();
    for (id, token) in tokens {
        let mut word = token.as_str();
        for special in SPECIAL_TOKENS {
            if special.aliases.contains(&word) && !has(tokens, special.name) {
                word = special.name;
            }
        }
        // The format cannot hold these, and no word of a split text would match them.
        if !word.is_empty() && !word.contains(char::is_whitespace) {
            content += &format!("{word} {id}\n");
        }
    }
    let mut regex = Box::<fb::RegexTokenizerOptionsT>::default();
    regex.delim_regex_pattern = Some(delimiters.into());
    regex.vocab_file = Some(vec![add_file(document, content)]);
    let unit = fb::ProcessUnitOptionsT::RegexTokenizerOptions(regex);
    document::set_unit(&mut document.inputs[0].process_units, unit);
    Ok(())
}

fn add_file(document: &mut Document, content: String) -> fb::AssociatedFileT {
    let kind = fb::AssociatedFileType::VOCABULARY;
    document.add_file("vocab.txt", kind, content.into_bytes())
}

fn parse(text: &str) -> Result<Tokens> {
    let unix_text = text.replace("\r\n", "\n");
    let lines: Vec<&str> = unix_text.trim_end().split(['\n', '\r']).collect();
    let filled_lines = lines.iter().filter(|line| !line.trim().is_empty());
    let numbered: Option<Vec<_>> = filled_lines.map(|line| token_and_id(line)).collect();

    let tokens = if let Ok(list) = serde_json::from_str::<Vec<String>>(text) {
        list.into_iter().enumerate().collect()
    } else if let Ok(ids) = serde_json::from_str::<BTreeMap<String, usize>>(text) {
        by_id(ids.into_iter().collect())?
    } else if serde_json::from_str::<serde_json::Value>(text).is_ok() {
        return Err(Error::usage(
            "the JSON is neither a list of tokens, nor an object of tokens and ids",
        ));
    } else if let Some(numbered) = numbered {
        by_id(numbered)?
    } else {
        by_line(&lines)?
    };
    if tokens.is_empty() {
        return Err(Error::usage("there are no tokens in it"));
    }
    if let Some(token) = tokens.values().find(|token| token.contains(['\n', '\r'])) {
        let token = text::quote(token);
        return Err(Error::usage(format!("{token} is not one line of text")));
    }
    Ok(tokens)
}

fn token_and_id(line: &str) -> Option<(String, usize)> {
    let (token, id) = line.trim_end().rsplit_once([' ', '\t', ',', ';'])?;
    Some((token.trim().into(), id.parse().ok()?))
}

/// A stray line would shift all later ids, so any sign of one is an error.
fn by_line(lines: &[&str]) -> Result<Tokens> {
    let numbered = lines.iter().filter_map(|line| token_and_id(line)).count();
    let is_mostly_numbered = numbered > lines.len() / 2;
    let mut tokens = Tokens::new();
    for (id, line) in lines.iter().enumerate() {
        let number = id + 1;
        if is_mostly_numbered && !line.is_empty() && token_and_id(line).is_none() {
            let cause = format!("line {number} has no id, unlike the others");
            return Err(Error::usage(cause).help("delete it if it is a title"));
        }
        // Keras writes an empty first line for the padding.
        if line.is_empty() && id > 0 {
            let cause = format!("line {number} is empty, and may or may not stand for an id");
            return Err(Error::usage(cause).help("delete it, or write a token on it"));
        }
        tokens.insert(id, line.trim_end_matches([' ', '\t']).into());
    }
    Ok(tokens)
}

fn by_id(pairs: Vec<(String, usize)>) -> Result<Tokens> {
    let max_id = pairs.len() + MAX_UNUSED_IDS;
    let mut tokens = Tokens::new();
    for (token, id) in pairs {
        if id > max_id || tokens.insert(id, token).is_some() {
            let cause = format!("the number {id} is repeated or too high, so it is no token's id");
            return Err(Error::usage(cause).help("write the tokens alone, in the order of the ids"));
        }
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_usual_form_gives_the_same_ids() {
        for text in [
            "<PAD>\nthe\n,\n",
            "<PAD>\r\nthe \r\n,\r\n\r\n",
            "the 1\n\n<PAD> 0\n, 2\n",
            "<PAD>\t0\nthe\t1\n,\t2",
            r#"["<PAD>", "the", ","]"#,
            r#"{"the": 1, ",": 2, "<PAD>": 0}"#,
        ] {
            let tokens = Vec::from_iter(parse(text).unwrap());
            let expected = [(0, "<PAD>".into()), (1, "the".into()), (2, ",".into())];
            assert_eq!(tokens, expected, "{text}");
        }
    }

    #[test]
    fn a_doubtful_file_is_refused_with_the_cause() {
        for (text, cause) in [
            ("the 52000\nof 31000\n", "the number 52000"),
            ("word,id\na,0\nb,1\n", "line 1 has no id"),
            ("a\n\nb\n", "line 2 is empty"),
            (r#"{"model": {}}"#, "the JSON is neither"),
            ("\n", "there are no tokens"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.starts_with(cause), "{message}");
        }
    }
}
