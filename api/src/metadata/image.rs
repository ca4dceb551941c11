//! Describes the inputs that are images: their colours, and how their pixels are normalized.

use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{GraphId, Module, Port, Type};
use tflc_schema::metadata as fb;

use super::document::{self, Document};
use super::fold::{self, Preprocessing};
use super::{Sources, quantization};
use crate::data::{ImageLayout, Scaling};
use crate::{ChannelOrder, Data, DataOptions, Error, Monitor, Result, text};

pub const FOLD_IT: &str =
    "add --fold-normalization, and the model will take RGB pixels from 0 to 255";

pub fn describe(document: &mut Document, module: &mut Module, sources: &Sources) -> Result<()> {
    let options = sources.options.image_options();
    let is_asked_for = options.has_pixel_scaling() || sources.options.fold_normalization;
    let images = image_inputs(module, sources.calibration, is_asked_for);
    if is_asked_for && images.is_empty() {
        let cause = "a normalization is for images, but no input has the shape of one";
        return Err(Error::usage(cause).help("give the input's shape with --input-node"));
    }
    for ImageInput { position, layout } in images {
        let tensor = &mut document.inputs[position];
        let normalization = if fold::is_folded(module) {
            Normalization::unchanged()
        } else {
            let preprocessing = Preprocessing {
                normalization: normalization_of(module, position, layout, &options, sources)?,
                is_bgr: options.channel_order == Some(ChannelOrder::Bgr) && layout.channels > 1,
            };
            leave_to_application(module, preprocessing, sources.options.fold_normalization)?
        };
        let graph = module.graph(GraphId::MAIN);
        let port = &graph.inputs()[position];
        let ty = graph.ty(port.value);
        check_integer_input(port, ty, &normalization)?;
        write(tensor, ty, layout, normalization);
    }
    Ok(())
}

struct ImageInput {
    position: usize,
    layout: ImageLayout,
}

/// A spectrogram or a sequence has the shape of a grey image, so that alone is not enough.
fn image_inputs(module: &Module, data: Option<&Data>, is_asked_for: bool) -> Vec<ImageInput> {
    let graph = module.graph(GraphId::MAIN);
    let is_single = graph.inputs().len() == 1;
    let is_known = is_asked_for || data.is_some_and(Data::has_images);
    let mut images = Vec::new();
    for (position, port) in graph.inputs().iter().enumerate() {
        let ty = graph.ty(port.value);
        let Some(layout) = ImageLayout::of_type(ty) else {
            continue;
        };
        let is_colour_batch = ty.shape.rank() == Some(4) && layout.channels == 3;
        let is_image = if is_single {
            is_known || is_colour_batch
        } else {
            is_asked_for && is_colour_batch
        };
        if is_image {
            images.push(ImageInput { position, layout });
        }
    }
    images
}

/// The normalization that the user gives, or else the one that the model shows.
fn normalization_of(
    module: &Module,
    position: usize,
    layout: ImageLayout,
    options: &DataOptions,
    sources: &Sources,
) -> Result<Normalization> {
    // Calibration on images makes the same choice, and says what there is to say about it.
    let monitor: &dyn Monitor = match sources.calibration {
        Some(data) if data.has_images() => &(),
        _ => sources.monitor,
    };
    let scaling = Scaling::choose(options, module, sources.model, monitor)?;
    scaling.validate(layout.channels)?;
    if let Some(normalization) = scaling.to_normalization() {
        return Ok(normalization);
    }
    // The input takes the pixels as they are, and its scale says which real numbers they stand for.
    let graph = module.graph(GraphId::MAIN);
    let parameters = graph.ty(graph.inputs()[position].value).per_tensor();
    let stated = tflc_ir::tflite::metadata::input_normalization(module);
    Ok(match (stated, parameters) {
        (Some(stated), _) => stated,
        (None, Some((scale, zero_point))) => Normalization {
            mean: vec![zero_point as f32],
            std: vec![scale.recip()],
        },
        (None, None) => Normalization::unchanged(),
    })
}

/// Returns the normalization that the application has to apply, after folding if that is wanted.
fn leave_to_application(
    module: &mut Module,
    preprocessing: Preprocessing,
    should_fold: bool,
) -> Result<Normalization> {
    if should_fold {
        preprocessing.fold_into(module)?;
        return Ok(Normalization::unchanged());
    }
    if preprocessing.is_bgr {
        let cause = "metadata cannot say that a model takes BGR, so applications would feed it RGB";
        return Err(Error::usage(cause).help(FOLD_IT));
    }
    Ok(preprocessing.normalization)
}

fn check_integer_input(port: &Port, ty: &Type, normalization: &Normalization) -> Result<()> {
    if quantization::misreads_pixels(ty, normalization) {
        let name = text::quote(&port.name);
        let cause =
            format!("{name} takes pixels as integers, and does not normalize them that way");
        return Err(Error::usage(cause).help("leave out --mean and --std"));
    }
    Ok(())
}

fn write(
    tensor: &mut fb::TensorMetadataT,
    ty: &Type,
    layout: ImageLayout,
    normalization: Normalization,
) {
    let mut image = Box::<fb::ImagePropertiesT>::default();
    // MediaPipe's own RGBA models are marked as RGB too.
    image.color_space = match layout.channels {
        1 => fb::ColorSpaceType::GRAYSCALE,
        _ => fb::ColorSpaceType::RGB,
    };
    document::set_content(tensor, fb::ContentPropertiesT::ImageProperties(image));

    let mut stats = Box::<fb::StatsT>::default();
    stats.min = Some(normalization.apply(0.0));
    stats.max = Some(normalization.apply(255.0));
    quantization::quantize_stats(&mut stats, ty);
    tensor.stats = Some(stats);

    let mut options = Box::<fb::NormalizationOptionsT>::default();
    options.mean = Some(normalization.mean);
    options.std_ = Some(normalization.std);
    let options = fb::ProcessUnitOptionsT::NormalizationOptions(options);
    document::set_unit(&mut tensor.process_units, options);
}
