//! Plans for kernels that are described, not compiled.
