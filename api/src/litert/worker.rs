//! The child process: loads LiteRT, and answers the requests on its stdin.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use bytes::Bytes;
use edgefirst_tflite::Library;
use edgefirst_tflite::litert::{
    CompiledModel, Environment, HwAccelerators, Model, Options, RankedTensorType, TensorBuffer,
};

use super::protocol::{Layout, Message, Reply, Request};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The outputs' buffers are filled with the first of these before a run. If one is still full of
/// it afterwards, a second run with the other tells whether that was the result.
const FILLERS: [u8; 2] = [0xa5, 0x5a];

/// Serves the parent process until that closes stdin, or until LiteRT fails.
pub fn serve(library: &Path) {
    if let Err(cause) = answer_requests(library, &read_requests()) {
        // Replying fails only when the parent has gone.
        let _ = reply(&Message::bare(Reply::Failed(cause.to_string())));
    }
}

/// A thread of its own reads them, so that this process ends with its parent even if LiteRT hangs.
fn read_requests() -> Receiver<Message<Request>> {
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(request) = Message::read(&mut io::stdin().lock()) {
            // Sending fails only after a failure, whose reply may still be on its way.
            let _ = sender.send(request);
        }
        std::process::exit(0);
    });
    requests
}

fn reply(message: &Message<Reply>) -> io::Result<()> {
    message.write(&mut io::stdout().lock())
}

fn answer_requests(library: &Path, requests: &Receiver<Message<Request>>) -> Result<()> {
    let library = Library::from_path(library).map_err(with_causes)?;
    if let Some(symbol) = library.litert_missing_symbol() {
        return Err(format!("it lacks the function {symbol} of LiteRT's C API").into());
    }
    let environment = Environment::new(&library)?;
    let options = Options::new(&library)?.hardware_accelerators(HwAccelerators::CPU)?;
    reply(&Message::bare(Reply::Ready))?;

    let Message { header, mut blobs } = requests.recv()?;
    let Request::Load { signature } = header else {
        return Err("the first request has to be the model".into());
    };
    let file = blobs.pop().ok_or("the first request has to be the model")?;
    let model = Model::from_buffer(&environment, file)?;
    let setup = Setup {
        environment: &environment,
        options: &options,
        model: &model,
        signature,
    };
    let mut instance = Instance::new(setup)?;
    reply(&Message::bare(Reply::Ready))?;

    for Message { header, blobs } in requests {
        let Request::Run { inputs, outputs } = header else {
            return Err("a model is loaded already".into());
        };
        let call = Call {
            inputs,
            outputs,
            elements: blobs,
        };
        reply(&instance.answer(&call)?)?;
    }
    Ok(())
}

/// The system's reason for not loading a library is only in the error's sources.
fn with_causes(error: edgefirst_tflite::Error) -> String {
    let mut innermost: &dyn std::error::Error = &error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    innermost.to_string()
}

#[derive(Clone, Copy)]
struct Setup<'a> {
    environment: &'a Environment<'a>,
    options: &'a Options<'a>,
    model: &'a Model<'a>,
    signature: usize,
}

struct Call {
    inputs: Vec<Layout>,
    outputs: Vec<Layout>,
    /// The elements of each input.
    elements: Vec<Bytes>,
}

/// A compiled model with its state. Its buffers last from run to run, as an app's do.
struct Instance<'a> {
    setup: Setup<'a>,
    compiled: CompiledModel<'a>,
    /// The layouts of the inputs' buffers, and then those of the outputs'.
    layouts: Vec<Layout>,
    inputs: Vec<TensorBuffer<'a>>,
    outputs: Vec<TensorBuffer<'a>>,
}

impl<'a> Instance<'a> {
    fn new(setup: Setup<'a>) -> Result<Self> {
        Ok(Self {
            setup,
            compiled: CompiledModel::create(setup.environment, setup.model, setup.options)?,
            layouts: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        })
    }

    /// A kernel that allocates its own result ignores the caller's buffer, and LiteRT does not say so.
    fn answer(&mut self, call: &Call) -> Result<Message<Reply>> {
        let (time, results) = self.run(call, FILLERS[0])?;
        if results.iter().any(|result| is_full_of(result, FILLERS[0])) {
            // Another instance takes the second run, which would change this one's state.
            let (_, again) = Self::new(self.setup)?.run(call, FILLERS[1])?;
            for (position, (first, second)) in results.iter().zip(&again).enumerate() {
                if is_full_of(first, FILLERS[0]) && is_full_of(second, FILLERS[1]) {
                    return Ok(Message::bare(Reply::Undelivered(position)));
                }
            }
        }
        Ok(Message {
            header: Reply::Ran(time),
            blobs: results,
        })
    }

    fn run(&mut self, call: &Call, filler: u8) -> Result<(Duration, Vec<Bytes>)> {
        self.fit_buffers(call)?;
        for (buffer, elements) in self.inputs.iter_mut().zip(&call.elements) {
            buffer.write_bytes(elements)?;
        }
        for (buffer, layout) in self.outputs.iter_mut().zip(&call.outputs) {
            buffer.write_bytes(&vec![filler; layout.bytes])?;
        }

        let start = Instant::now();
        let signature = self.setup.signature;
        self.compiled
            .run(signature, &mut self.inputs, &mut self.outputs)?;
        let time = start.elapsed();

        let mut results = Vec::new();
        for (buffer, layout) in self.outputs.iter_mut().zip(&call.outputs) {
            let mut result = vec![0; layout.bytes];
            buffer.read_bytes_into(&mut result)?;
            results.push(result.into());
        }
        Ok((time, results))
    }

    /// LiteRT resizes a dynamic input to the shape of the buffer that it is given.
    fn fit_buffers(&mut self, call: &Call) -> Result<()> {
        let layouts = [&call.inputs[..], &call.outputs].concat();
        if layouts == self.layouts {
            return Ok(());
        }
        self.layouts = layouts;
        let Setup {
            model, signature, ..
        } = self.setup;
        self.inputs.clear();
        for (position, layout) in call.inputs.iter().enumerate() {
            let tensor_type = model.input_tensor_type(signature, position)?;
            self.inputs.push(self.buffer(tensor_type, layout)?);
        }
        self.outputs.clear();
        for (position, layout) in call.outputs.iter().enumerate() {
            let tensor_type = model.output_tensor_type(signature, position)?;
            self.outputs.push(self.buffer(tensor_type, layout)?);
        }
        Ok(())
    }

    fn buffer(&self, mut ty: RankedTensorType, layout: &Layout) -> Result<TensorBuffer<'a>> {
        for (dimension, &size) in ty.layout.dimensions.iter_mut().zip(&layout.shape) {
            *dimension = size.try_into()?;
        }
        let bytes = layout.bytes.max(1);
        Ok(TensorBuffer::managed_host(
            self.setup.environment,
            &ty,
            bytes,
        )?)
    }
}

fn is_full_of(bytes: &[u8], filler: u8) -> bool {
    !bytes.is_empty() && bytes.iter().all(|&byte| byte == filler)
}
