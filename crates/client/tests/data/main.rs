//! Inputs and outputs, against files that NumPy, Pillow and safetensors wrote.

mod files;
mod formats;
mod json;
mod npy;
mod properties;
mod support;
