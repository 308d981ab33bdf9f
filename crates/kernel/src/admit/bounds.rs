//! The bounds on a kernel's structure. Those on its memory are in [`pitchin_core::limits`].

/// Open brackets of any kind, with each `else if` of a chain; and unary operators in a row.
/// naga's parser stops at 127 braces.
pub(super) const BRACKETS: usize = 96;
/// The operators on one path through an expression. A sum of 512 products, the longest that
/// Chromium takes, is within it.
pub(super) const OPERATORS: usize = 1100;
/// Module-scope declarations. naga sorts them by recursion.
pub(super) const DECLARATIONS: usize = 4096;
/// Structs and arrays inside one another. WGSL promises 15.
pub(super) const TYPE_NESTING: usize = 30;
/// The structs and arrays that a type or a constant names, directly or not, with repeats.
pub(super) const TYPE_PARTS: usize = 1 << 16;
/// Nested statements, in Chromium's units: 2 for an `if` or a loop, and 3 for a `switch` or a
/// `continuing`. Chromium allows 124, and the rewrite needs a few of them.
pub(super) const STATEMENT_NESTING: usize = 112;
/// Calls inside one another.
pub(super) const CALL_NESTING: usize = 64;
/// The expressions and statements of a kernel once its calls are inlined, as drivers do.
pub(super) const INLINED_OPERATIONS: u64 = 1 << 22;
/// The parameters of a function. This is Chromium's bound.
pub(super) const PARAMETERS: usize = 255;
/// The members of a struct, and the cases of a `switch`. This is what WGSL promises.
pub(super) const MEMBERS: usize = 1023;
/// The elements of an array anywhere but in a storage buffer. This is Chromium's bound.
pub(super) const ELEMENTS: u32 = 65535;
