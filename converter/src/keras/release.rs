//! The release of Keras that wrote a file. A layer means what it meant in that release.

use crate::frontend::ImportError;

#[derive(Clone, Copy, Debug)]
pub struct Release {
    major: u32,
    minor: u32,
    /// Whether it is the stand-alone Keras 2.0 to 2.3, and not TensorFlow's `tf.keras`.
    pub is_stand_alone: bool,
    /// Theano's convolutions flip their kernels.
    pub is_theano: bool,
}

impl Release {
    /// Reads a version such as `2.2.4-tf` or `3.10.0`, and the name of the backend.
    pub fn parse(version: &str, backend: &str) -> Result<Self, ImportError> {
        let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
        let major = numbers.next().flatten();
        let minor = numbers.next().flatten().unwrap_or(0);
        let Some(major @ (2 | 3)) = major else {
            let cause = format!("the file is from Keras {version}, and tflc reads Keras 2 and 3");
            let help = "load it in a Keras 2 or 3 that opens it, and save it again";
            return Err(ImportError::invalid(cause).with_help(help));
        };
        Ok(Self {
            major,
            minor,
            is_stand_alone: major == 2 && minor < 4 && !version.ends_with("-tf"),
            is_theano: backend == "theano",
        })
    }

    pub fn is_at_least(self, major: u32, minor: u32) -> bool {
        (self.major, self.minor) >= (major, minor)
    }

    /// Whether a layer whose input is a list gives its result no mask.
    pub fn drops_masks_of_lists(self) -> bool {
        self.is_keras_3() && !self.is_at_least(3, 4)
    }

    pub fn is_keras_3(self) -> bool {
        self.major == 3
    }
}
