//! How the option types are declared, so that a new option costs only its field and its use.

/// A set of options in which any field can be left unset: `None`, `false` or an empty list.
pub trait Options: Default {
    /// These options, with each unset field taken from `fallback`.
    ///
    /// This is how a flag wins over a recipe or a budgets file.
    fn or(self, fallback: Self) -> Self;
}

/// Declares a public struct of options, and implements [`Options`] for it field by field.
///
/// Every field needs an `#[arg(...)]` attribute in clap's syntax. It takes effect only with the
/// `clap` feature, as does `#[command(...)]` on the struct.
macro_rules! options {
    (
        $(#[doc = $doc:tt])*
        $(#[derive $derive:tt] #[serde $serde:tt])?
        $(#[command $command:tt])?
        pub struct $name:ident {
            $(
                $(#[doc = $field_doc:tt])*
                $(#[arg $arg:tt])+
                $(#[serde $field_serde:tt])?
                pub $field:ident: $type:ty,
            )*
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Debug, Clone, Default, PartialEq)]
        #[cfg_attr(feature = "clap", derive(clap::Args))]
        $(#[derive $derive] #[serde $serde])?
        $(#[cfg_attr(feature = "clap", command $command)])?
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[doc = $field_doc])*
                $(#[cfg_attr(feature = "clap", arg $arg)])+
                $(#[serde $field_serde])?
                pub $field: $type,
            )*
        }

        impl $crate::options::Options for $name {
            fn or(self, fallback: Self) -> Self {
                Self {
                    $($field: $crate::options::unless_unset(self.$field, fallback.$field),)*
                }
            }
        }
    };
}
pub(crate) use options;

/// `value`, or `fallback` if `value` is its type's default.
pub(crate) fn unless_unset<T: Default + PartialEq>(value: T, fallback: T) -> T {
    if value == T::default() {
        fallback
    } else {
        value
    }
}

/// Parsers for the values of flags.
#[cfg(feature = "clap")]
pub(crate) mod parse {
    use std::fmt::Display;
    use std::num::ParseFloatError;
    use std::str::FromStr;

    use clap::builder::{PossibleValuesParser, TypedValueParser};

    use crate::{Error, Result};

    /// Parses an enum that knows nothing of clap, and lists its choices in help and completions.
    pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
    where
        T: FromStr<Err: Display> + Clone + Send + Sync + 'static,
    {
        PossibleValuesParser::new(names).try_map(|word| word.parse::<T>().map_err(Error::usage))
    }

    /// Reads `50000`, `100kB` or `2MiB` as bytes.
    pub fn size(text: &str) -> Result<u64> {
        parse_size::parse_size(text)
            .map_err(|_| Error::usage("write a size as 50000, 100kB or 2MiB"))
    }

    /// Reads percentage points, as `1.5` or `1.5%`.
    pub fn points(text: &str) -> Result<f64, ParseFloatError> {
        text.trim_end_matches('%').parse()
    }

    /// Reads `0.98` or `98%`.
    pub fn fraction(text: &str) -> Result<f64, ParseFloatError> {
        match text.strip_suffix('%') {
            Some(percent) => Ok(percent.parse::<f64>()? / 100.0),
            None => text.parse(),
        }
    }
}

/// Refuses a `--min-sqnr` that is NaN or infinite, except for the value that stands for `none`.
pub(crate) fn validate_min_sqnr(min_sqnr: Option<f64>) -> crate::Result<()> {
    match min_sqnr {
        Some(db) if !db.is_finite() && db != tflc_quant::NO_FLOOR => Err(crate::Error::usage(
            "--min-sqnr must be a finite number of decibels",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::{CheckOptions, Options};

    #[test]
    fn a_field_that_is_set_wins_and_an_unset_one_falls_back() {
        let flags = CheckOptions {
            max_abs_error: Some(0.0),
            ..CheckOptions::default()
        };
        let file = CheckOptions {
            max_abs_error: Some(1.0),
            max_size: Some(1000),
            integer_only: true,
            ..CheckOptions::default()
        };

        let merged = flags.or(file);

        assert_eq!(merged.max_abs_error, Some(0.0));
        assert_eq!(merged.max_size, Some(1000));
        assert!(merged.integer_only);
    }
}
