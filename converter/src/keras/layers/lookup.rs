//! `IntegerLookup`, `StringLookup`, and `TextVectorization` of text that is already split.
//!
//! The indices start with that of the mask token, if there is one and the results are indices.
//! Then come those for the words that are out of the vocabulary (OOV), and then the vocabulary.

use bytes::Bytes;
use tflc_ir::{DType, Tensor, ValueId, ensure};

use super::features::{encode, output_mode};
use super::reshaping::with_length;
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::state::{RepeatedKeys, TableEntries};
use crate::builder::{Result, blockers};
use crate::frontend::literal;
use crate::keras::call::{Call, Masked, Site, needs_keras};
use crate::keras::json::Json;
use crate::keras::limits::MAX_TEXT_BYTES;
use crate::keras::lowering::{Lowering, walking};
use crate::keras::walk::Walker;
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    walking("IntegerLookup StringLookup", lookup).ignores(IGNORED),
    walking("TextVectorization", vectorize_words).ignores(IGNORED),
];

const IGNORED: &str = "vocabulary_size vocabulary_dtype has_input_vocabulary max_tokens \
    pad_to_max_tokens idf_weights oov_method salt";

/// What a table gives for a word that it does not have, until its OOV index is computed.
const UNKNOWN: i64 = -1;

/// What a table gives for the mask token if the results are encoded, which drops it.
const DROPPED: i64 = -2;

struct Vocabulary {
    /// The words, after the special tokens.
    words: Vec<Json>,
    dtype: DType,
    first_oov: usize,
    oov_count: usize,
}

impl Vocabulary {
    fn read(call: Call) -> Result<Self> {
        call.choice("encoding", &["utf-8"])?;
        let is_text = call.layer.class != "IntegerLookup";
        let has_mask = output_mode(call)? == "int" && !call.json("mask_token").is_null();
        let mut vocabulary = Self {
            words: listed_words(call, is_text)?,
            dtype: if is_text { DType::String } else { DType::I64 },
            first_oov: usize::from(has_mask),
            oov_count: call.get("num_oov_indices", 1),
        };
        let first_word = vocabulary.first_word();
        let oov_token = call.json("oov_token");
        if let Some(start) = vocabulary.words.get(..first_word) {
            let (mask, oov) = start.split_at(vocabulary.first_oov);
            let lists_special_tokens = oov.iter().all(|word| word == oov_token)
                && mask.iter().all(|word| word == call.json("mask_token"));
            if lists_special_tokens {
                vocabulary.words.drain(..first_word);
            }
        }
        Ok(vocabulary)
    }

    fn first_word(&self) -> usize {
        self.first_oov + self.oov_count
    }

    fn entries(&self, call: Call) -> Result<TableEntries> {
        let mut words = self.words.clone();
        let mut indices: Vec<i64> = (self.first_word() as i64..).take(words.len()).collect();
        let mask_token = call.json("mask_token");
        if !mask_token.is_null() {
            words.push(mask_token.clone());
            indices.push(if self.first_oov == 1 { 0 } else { DROPPED });
        }
        Ok(TableEntries {
            keys: self.tensor(&words.into())?,
            values: Tensor::vector(indices),
        })
    }

    fn tensor(&self, words: &Json) -> Result<Tensor> {
        literal::to_tensor(words, self.dtype, &tflc_ir::Shape::UNRANKED).map_err(Refusal::Invalid)
    }
}

fn listed_words(call: Call, is_text: bool) -> Result<Vec<Json>> {
    if let Json::Array(words) = call.json("vocabulary") {
        return Ok(words.clone());
    }
    let Some(file) = &call.layer.weights.vocabulary else {
        return Err(needs_keras("has a vocabulary that is not in the file"));
    };
    ensure!(
        file.len() as u64 <= MAX_TEXT_BYTES,
        "its vocabulary is too large"
    );
    let mut words = Vec::new();
    for line in decode(file)?.lines() {
        words.push(match line.parse::<i64>() {
            Ok(number) if !is_text => number.into(),
            _ => line.into(),
        });
    }
    Ok(words)
}

/// Keras writes the file in the encoding of the system, and does not say which that was.
fn decode(file: &Bytes) -> Result<&str> {
    std::str::from_utf8(file).map_err(|_| {
        Refusal::unsupported(
            "has a vocabulary that is not UTF-8",
            "save the model again with the environment variable PYTHONUTF8=1",
        )
    })
}

/// What a layer looks up.
struct Query {
    entries: TableEntries,
    keys: ValueId,
    default: ValueId,
}

fn lookup(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    let vocabulary = site.formula(walker.builder(), Vocabulary::read)?;
    let query = site.formula(walker.builder(), |call| query(call, &vocabulary))?;
    let state = &mut walker.module.state;
    let table = walker.tables.entry(site.layer);
    let table = *table.or_insert_with(|| state.declare_table());
    state.fill_table(table, &query.entries, RepeatedKeys::LastWins)?;
    let found = walker.module.look_up(table, query.keys, query.default)?;
    if site.get("invert", false) {
        return Ok(vec![found.into()]);
    }
    Ok(site.formula(walker.builder(), |call| {
        let indices = spread_unknown(call, call.cx.value(found), &vocabulary)?;
        Ok(vec![encoded(call, indices, &vocabulary)?.into()])
    })?)
}

fn vectorize_words(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    for key in ["standardize", "split", "ngrams"] {
        if !site.json(key).is_null() {
            return Err(blockers::Failure::unsupported(
                "changes, splits or joins strings, for which TFLite has no builtin operator",
                "compute this layer in the application, and name it with --input-node",
            ));
        }
    }
    site.forbid("ragged")?;
    let results = lookup(walker, site)?;
    let Some(length) = site.optional("output_sequence_length") else {
        return Ok(results);
    };
    Ok(site.formula(walker.builder(), |call| {
        let indices = call.cx.value(results[0].tensor);
        Ok(vec![
            with_length(indices, indices.axis(-1)?, length, 0)?.into(),
        ])
    })?)
}

fn query(call: Call, vocabulary: &Vocabulary) -> Result<Query> {
    let mut entries = vocabulary.entries(call)?;
    let mut default = match vocabulary.oov_count {
        1 => Tensor::scalar(vocabulary.first_oov as i64),
        _ => Tensor::scalar(UNKNOWN),
    };
    if call.get("invert", false) {
        std::mem::swap(&mut entries.keys, &mut entries.values);
        default = vocabulary.tensor(call.json("oov_token"))?;
    }
    Ok(Query {
        keys: call.input().cast(entries.keys.dtype()).id,
        default: call.cx.constant(default).id,
        entries,
    })
}

/// Several OOV indices are shared out by a remainder or a hash.
fn spread_unknown<'a>(call: Call<'a>, found: Val<'a>, vocabulary: &Vocabulary) -> Result<Val<'a>> {
    if vocabulary.oov_count <= 1 {
        return Ok(found);
    }
    if vocabulary.dtype == DType::String || call.json("oov_method") == "farmhash" {
        return Err(Refusal::unsupported(
            "hashes the words that it does not know, for which TFLite has no builtin operator",
            "use num_oov_indices=1, or look the words up in the application",
        ));
    }
    let remainders = call
        .input()
        .cast(DType::I64)
        .floor_mod(vocabulary.oov_count);
    Ok((remainders + vocabulary.first_oov).when(found.equal(UNKNOWN), found))
}

fn encoded<'a>(call: Call<'a>, indices: Val<'a>, vocabulary: &Vocabulary) -> Result<Val<'a>> {
    let mode = output_mode(call)?;
    if mode == "int" {
        return Ok(indices);
    }
    let mut depth = vocabulary.first_word() + vocabulary.words.len();
    if call.get("pad_to_max_tokens", false) {
        depth = call.positive("max_tokens")?;
    }
    let counts = encode(call, indices, depth, None)?;
    if mode == "tf_idf" {
        return Ok(counts * call.weight("idf_weights"));
    }
    let is_integer = call.release.is_keras_3();
    Ok(counts.cast(if is_integer { DType::I64 } else { DType::F32 }))
}
