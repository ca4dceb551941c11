//! Decides which signature of a model gets which of the data's files and arrays.
//!
//! | Data | Goes to |
//! |---|---|
//! | With a signature's key | That signature |
//! | Arrays named `KEY/input` | The signature `KEY` |
//! | Arrays named after all inputs of some signatures | Each of those whose shapes they have |
//! | Any other | The default signature, and each other that takes the same inputs |
//!
//! A signature that has data under its key takes other data only if no other signature can.

use std::path::Path;

use tflc_ir::{GraphId, Module};
use tflc_quant::entry;

use super::feed::{ModelInput, find_by_name};
use super::layout::Grouping;
use super::numpy::{self, ListedArray};
use super::spans::{Source, Spans, divide};
use super::{Data, Part};
use crate::{Error, Result, text};

/// A graph that callers run, and the data that it gets.
pub struct Recipient<'a> {
    pub graph: GraphId,
    /// The keys of the signatures that enter the graph.
    pub keys: Vec<String>,
    pub inputs: Vec<ModelInput>,
    pub pieces: Vec<Piece<'a>>,
    has_keyed_data: bool,
}

/// One file, or the arrays of one call in memory.
#[derive(Clone)]
pub struct Piece<'a> {
    /// The data that it is a part of, which names it in errors if it has no path.
    pub data: &'a Data,
    pub path: Option<&'a Path>,
    /// Its position among the pieces of all signatures.
    pub number: usize,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    /// Arrays with the samples along axis 0. Unnamed ones feed the inputs in turns.
    Listing(Vec<ListedArray>),
    /// Groups that each have one array for each input.
    Groups(Vec<Vec<ListedArray>>, Grouping),
    Image,
}

/// The module's signatures with their data, the default one first. Data under a key that the module
/// lacks is left out.
pub fn distribute<'a>(data: &'a Data, module: &Module) -> Result<Vec<Recipient<'a>>> {
    let mut recipients = recipients(data, module);
    let mut number = 0;
    for set in data.sets() {
        let addressee = match &set.signature {
            Some(key) => match recipients.iter().position(|it| it.keys.contains(key)) {
                None => continue,
                found => found,
            },
            None => None,
        };
        for mut piece in pieces(set, &recipients, addressee)? {
            piece.number = number;
            number += 1;
            match addressee {
                Some(index) => recipients[index].take(&piece),
                None => deliver(&piece, &mut recipients),
            }
        }
    }
    Ok(recipients)
}

fn recipients<'a>(data: &Data, module: &Module) -> Vec<Recipient<'a>> {
    let mut graphs = module.signature_graphs();
    graphs.retain(|&graph| graph != entry(module));
    graphs.insert(0, entry(module));
    let mut recipients = Vec::new();
    for graph in graphs {
        let signatures = module.signatures.iter().filter(|it| it.graph == graph);
        let keys: Vec<String> = signatures.map(|it| it.key.clone()).collect();
        recipients.push(Recipient {
            graph,
            has_keyed_data: data.keys().any(|key| keys.contains(key)),
            keys,
            inputs: ModelInput::all_of(module, graph),
            pieces: Vec::new(),
        });
    }
    recipients
}

fn pieces<'a>(
    data: &'a Data,
    recipients: &[Recipient],
    addressee: Option<usize>,
) -> Result<Vec<Piece<'a>>> {
    let possible = match addressee {
        Some(index) => &recipients[index..=index],
        None => recipients,
    };
    if let Some(content) = one_file_per_input(data, possible)? {
        return Ok(vec![Piece::new(data, None, content)]);
    }
    let mut pieces = Vec::new();
    for part in &data.parts {
        let content = match part {
            Part::Arrays(path) => Content::Listing(numpy::list(path)?),
            Part::Memory { arrays, grouping } => Content::Groups(vec![arrays.clone()], *grouping),
            Part::Image(_) => Content::Image,
        };
        pieces.push(Piece::new(data, part.path(), content));
    }
    Ok(pieces)
}

/// The arrays of a folder that holds `NAME.npy` for each of several inputs.
fn one_file_per_input(data: &Data, recipients: &[Recipient]) -> Result<Option<Content>> {
    let mut files: Vec<InputFile> = Vec::new();
    for recipient in recipients {
        let found = recipient.inputs.iter().map(|it| InputFile::find(data, it));
        for file in found.collect::<Option<Vec<_>>>().unwrap_or_default() {
            if !files.iter().any(|known| known.name == file.name) {
                files.push(file);
            }
        }
    }
    if files.len() < 2 {
        return Ok(None);
    }
    // Each call of `np.save` on an open file adds an array, and each turn of those is a group.
    let mut groups: Vec<Vec<ListedArray>> = Vec::new();
    for file in &files {
        let arrays = numpy::list(file.path)?;
        if groups.is_empty() {
            groups.resize(arrays.len(), Vec::new());
        }
        if arrays.len() != groups.len() {
            let error = Error::data("the inputs' files hold different numbers of arrays");
            return Err(data.add_path_to(error));
        }
        for (group, listed) in groups.iter_mut().zip(arrays) {
            group.push(listed.named(file.name));
        }
    }
    Ok(Some(Content::Groups(groups, Grouping::Rows)))
}

struct InputFile<'a> {
    name: &'a str,
    path: &'a Path,
}

impl<'a> InputFile<'a> {
    fn find(data: &'a Data, input: &'a ModelInput) -> Option<Self> {
        let wanted = format!("{}.npy", input.name);
        let mut paths = data.parts.iter().filter_map(Part::path);
        let path = paths.find(|path| path.file_name().is_some_and(|name| *name == *wanted))?;
        let name = &input.name;
        Some(Self { name, path })
    }
}

/// Gives a piece that has no key to the signatures that it is for.
fn deliver<'a>(piece: &Piece<'a>, recipients: &mut [Recipient<'a>]) {
    if let [only] = recipients {
        return only.take(piece);
    }
    let mut chosen = chosen_by_name(piece, recipients);
    let mut piece = piece.clone();
    if chosen.is_empty() {
        let is_free = recipients.iter().position(Recipient::takes_other_data);
        let default = is_free.unwrap_or(0);
        recipients[default].take(&piece);
        // The others can find their inputs once the arrays have the names of the default's.
        piece = piece.named_after(&recipients[default].inputs);
        for (index, other) in recipients.iter().enumerate() {
            let is_alike = other.has_only_inputs_of(&recipients[default]);
            if index != default && other.takes_other_data() && is_alike && other.fits(&piece) {
                chosen.push(index);
            }
        }
    }
    for index in chosen {
        recipients[index].take(&piece);
    }
}

/// The positions of the recipients that the names of a piece's arrays point at.
fn chosen_by_name(piece: &Piece, recipients: &[Recipient]) -> Vec<usize> {
    let mut addressed = Vec::new();
    let mut named = Vec::new();
    for (index, recipient) in recipients.iter().enumerate() {
        let mut arrays = piece.arrays().iter();
        if arrays.any(|array| recipient.without_key(array).is_some()) {
            addressed.push(index);
        } else if recipient.finds_all_inputs(piece) {
            named.push(index);
        }
    }
    // Where inputs share a name, the array is for the first signature that it fits, and for each
    // other that has the same type.
    named.sort_by_key(|&index| {
        let recipient = &recipients[index];
        (!recipient.fits(piece), recipient.has_keyed_data)
    });
    let mut chosen: Vec<usize> = Vec::new();
    for index in named {
        let recipient = &recipients[index];
        let mut rivals = chosen.iter().map(|&other| &recipients[other]);
        let may_share = recipient.takes_other_data() && recipient.fits(piece);
        if rivals.all(|rival| recipient.can_go_with(rival, may_share)) {
            chosen.push(index);
        }
    }
    chosen.extend(addressed);
    chosen
}

impl<'a> Recipient<'a> {
    /// Adds a piece, in which arrays named `KEY/input` stand in for those named `input`.
    fn take(&mut self, piece: &Piece<'a>) {
        let mut piece = piece.clone();
        let groups = match &mut piece.content {
            Content::Listing(arrays) => std::slice::from_mut(arrays),
            Content::Groups(groups, _) => groups,
            Content::Image => &mut [],
        };
        for arrays in groups {
            let own: Vec<_> = arrays
                .iter()
                .filter_map(|it| self.without_key(it))
                .collect();
            arrays.splice(0..0, own);
        }
        self.pieces.push(piece);
    }

    /// An array named `KEY/input`, under the name of the input.
    fn without_key(&self, array: &ListedArray) -> Option<ListedArray> {
        let name = array.name.as_deref()?;
        // An input's own name may start with the key.
        if self.input(name).is_some() {
            return None;
        }
        let mut keys = self.keys.iter();
        let name = keys.find_map(|key| name.strip_prefix(key.as_str())?.strip_prefix('/'))?;
        Some(array.clone().named(name))
    }

    fn input(&self, name: &str) -> Option<&ModelInput> {
        self.inputs.iter().find(|input| input.name == name)
    }

    /// A signature without inputs, such as one that resets the state, runs only when it is named.
    fn takes_other_data(&self) -> bool {
        !self.has_keyed_data && !self.inputs.is_empty()
    }

    fn finds_all_inputs(&self, piece: &Piece) -> bool {
        let mut inputs = self.inputs.iter();
        !self.inputs.is_empty() && inputs.all(|it| find_by_name(piece.arrays(), it).is_some())
    }

    fn fits(&self, piece: &Piece) -> bool {
        divide(std::slice::from_ref(piece), &self.inputs).is_ok()
    }

    fn has_only_inputs_of(&self, other: &Self) -> bool {
        self.inputs.iter().all(|input| {
            let namesake = other.input(&input.name);
            namesake.is_some_and(|it| it.ty.dtype == input.ty.dtype)
        })
    }

    /// Whether both can take their inputs from one piece.
    fn can_go_with(&self, other: &Self, may_share: bool) -> bool {
        self.inputs.iter().all(|input| {
            let namesake = other.input(&input.name);
            namesake.is_none_or(|it| may_share && it.ty.dtype == input.ty.dtype)
        })
    }

    /// The words that name it in a message.
    pub fn describe(&self) -> String {
        let key = self.keys.first().map_or("", String::as_str);
        format!("the signature {}", text::quote(key))
    }
}

impl<'a> Piece<'a> {
    fn new(data: &'a Data, path: Option<&'a Path>, content: Content) -> Self {
        Self {
            data,
            path,
            number: 0,
            content,
        }
    }

    /// The arrays whose names say what the piece is for.
    fn arrays(&self) -> &[ListedArray] {
        match &self.content {
            Content::Listing(arrays) => arrays,
            Content::Groups(groups, _) => groups.first().map_or(&[], Vec::as_slice),
            Content::Image => &[],
        }
    }

    /// The same piece, with each array under the name of the input that it feeds.
    fn named_after(&self, inputs: &[ModelInput]) -> Self {
        let grouping = match self.content {
            Content::Listing(_) => Grouping::Rows,
            Content::Groups(_, grouping) => grouping,
            Content::Image => return self.clone(),
        };
        let spans = Spans::new(std::slice::from_ref(self), inputs).unwrap_or_default();
        let mut groups = Vec::new();
        for span in spans.all {
            let Source::Arrays(feeds) = span.source else {
                continue;
            };
            let arrays = feeds
                .into_iter()
                .zip(inputs)
                .map(|(feed, input)| ListedArray {
                    name: Some(input.name.clone()),
                    array: Ok(feed.array),
                });
            groups.push(arrays.collect());
        }
        Self {
            content: Content::Groups(groups, grouping),
            ..*self
        }
    }

    /// Names the piece in an error that is about all of it.
    pub fn add_path_to(&self, error: Error) -> Error {
        match self.path {
            Some(path) => error.about(text::path(path)),
            None => self.data.add_path_to(error),
        }
    }
}
