//! What a rewritten module and its host agree on: the names, the calls and the error numbers.

/// The module and name of the one import. It takes a [`Call`] and its [`Arguments`], and returns an
/// error number or [`HALT`].
pub(crate) const IMPORT: (&str, &str) = ("pitchin", "call");
/// The export that runs the start function, if there is one, and then `_start`.
pub(crate) const ENTRY: &str = "run";
/// The same, but faster for as long as no NaN turns up. Only some modules have it.
pub(crate) const HASTY_ENTRY: &str = "run_hastily";
pub(crate) const MEMORY: &str = "memory";
/// Tells the module to trap, so that no exception has to pass through the host's own frames.
pub(crate) const HALT: i32 = -1;

/// The bits of the meter that hold the stack which is left, and the first of those with the fuel.
pub(crate) const STACK_MASK: u64 = (1 << 19) - 1;
pub(crate) const FUEL_SHIFT: i64 = 20;

/// A call's parameters, widened and padded with zeros. wasm-bindgen's closures take no more.
pub(crate) type Arguments = [u64; ARGUMENTS];
pub(crate) const ARGUMENTS: usize = 7;

macro_rules! calls {
    ($($name:ident $parameters:literal)* ; $($own:ident)*) => {
        /// The calls of preview 1 under their own names, and then those that the rewrite adds.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call { $($name,)* $($own,)* }

        impl Call {
            pub(crate) fn numbered(number: u32) -> Option<Self> {
                [$(Self::$name,)* $(Self::$own,)*].get(number as usize).copied()
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name { $(stringify!($name) => Some(Self::$name),)* _ => None }
            }

            /// A letter for each parameter: `i` is an i32 and `I` an i64, while `x` and `X` are
            /// the same types, but do not reach the host.
            pub(crate) fn parameters(self) -> &'static [u8] {
                match self {
                    $(Self::$name => $parameters.as_bytes(),)*
                    // The meter, and one more than the function whose loop has spent it, or zero.
                    Self::OutOfFuel => b"Ii",
                    _ => b"",
                }
            }
        }
    };
}

calls! {
    args_get "ii"
    args_sizes_get "ii"
    clock_res_get "ii"
    clock_time_get "iXi"
    environ_get "xx"
    environ_sizes_get "ii"
    fd_advise "iXXx"
    fd_allocate "iII"
    fd_close "i"
    fd_datasync "i"
    fd_fdstat_get "ii"
    fd_fdstat_set_flags "ii"
    fd_fdstat_set_rights "xXX"
    fd_filestat_get "ii"
    fd_filestat_set_size "iI"
    fd_filestat_set_times "iXXx"
    fd_pread "iiiIi"
    fd_prestat_dir_name "iii"
    fd_prestat_get "ii"
    fd_pwrite "iiiIi"
    fd_read "iiii"
    fd_readdir "iiiIi"
    fd_renumber "ii"
    fd_seek "iIii"
    fd_sync "i"
    fd_tell "ii"
    fd_write "iiii"
    path_create_directory "iii"
    path_filestat_get "ixiii"
    path_filestat_set_times "ixiiXXx"
    path_link "xxxxxxx"
    path_open "ixiiiIXii"
    path_readlink "iiixxx"
    path_remove_directory "iii"
    path_rename "iiiiii"
    path_symlink "xxxxx"
    path_unlink_file "iii"
    poll_oneoff "iiii"
    proc_exit "i"
    proc_raise "x"
    random_get "ii"
    sched_yield ""
    sock_accept "xxx"
    sock_recv "xxxxxx"
    sock_send "xxxxx"
    sock_shutdown "xx"
    ;
    OutOfFuel
    StackLimit
    GrowthRefused
    StartAgain
}

/// The error numbers that our calls return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Errno {
    BadDescriptor = 8,
    Busy = 10,
    Exists = 20,
    Fault = 21,
    IllegalBytes = 25,
    Invalid = 28,
    IsFolder = 31,
    TooManyOpen = 33,
    NameTooLong = 37,
    NotFound = 44,
    NoSpace = 51,
    Unsupported = 52,
    NotFolder = 54,
    NotEmpty = 55,
    ReadOnly = 69,
    NotSeekable = 70,
    NotCapable = 76,
}
