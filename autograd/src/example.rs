//! Examples for the documentation of methods that macros generate.

/// The text of a doctest that calls a method on a tensor and checks the result: exactly after `==`, and to
/// four places after `~`. For instance, `example!([1, 2].[cummax(0)?] == [1, 2])`.
macro_rules! example {
    (@text $input:tt $($check:expr),+) => {
        concat!(
            "```\n# use abaca_autograd::Tensor;\nlet x = Tensor::from(", stringify!($input), ");\n",
            $($check,)+
            "\n# Ok::<(), abaca_autograd::Error>(())\n```"
        )
    };
    (@call $name:ident $arguments:tt $($question:tt)?) => {
        concat!("x.", stringify!($name), stringify!($arguments) $(, stringify!($question))?)
    };
    ($input:tt.[$($call:tt)+] == $expected:tt) => {
        example!(@text $input
            "assert_eq!(", example!(@call $($call)+), ", Tensor::from(", stringify!($expected), "));")
    };
    ($input:tt.[$($call:tt)+] ~ $expected:tt) => {
        example!(@text $input
            "assert!(", example!(@call $($call)+),
            ".allclose(&Tensor::from(", stringify!($expected), "), 0.0, 1e-4)?);")
    };
}

pub(crate) use example;
