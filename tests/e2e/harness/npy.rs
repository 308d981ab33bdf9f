//! Just enough of NumPy's format, written apart from the code under test.

/// The file that `numpy.save` writes for an array of this dtype and shape.
pub(crate) fn encode(dtype: &str, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|len| format!("{len},")).collect();
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let header = format!("{header:117}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

/// The shape and the numbers of an array of `uint32`.
#[track_caller]
pub(super) fn decode(file: &[u8]) -> (Vec<usize>, Vec<u32>) {
    let rest = file.strip_prefix(b"\x93NUMPY\x01\x00").expect("it is a .npy file of version 1");
    let (header, data) = rest[2..].split_at(u16::from_le_bytes([rest[0], rest[1]]).into());
    let header = str::from_utf8(header).unwrap();
    assert!(header.contains("'<u4'") && header.contains("False"), "{header}");
    let axes = header.split(['(', ')']).nth(1).unwrap().split_terminator(',');
    (axes.map(|len| len.trim().parse().unwrap()).collect(), super::to_words(data))
}
