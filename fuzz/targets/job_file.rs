#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pitchin_fuzzing::job_file::check(bytes));
