//! `.npy` files, and the rules of shape and conversion that all arrays share.

use pitchin_client::data::{DataError, Input};
use pitchin_core::layout::{Scalar, Type};

use crate::support::*;

fn doubles(shape: &str, values: &[f64], ty: &Type) -> Result<Input, DataError> {
    let data: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    load("a.npy", npy("'<f8'", shape, &data), ty)
}

fn counting(shape: &str, len: u32, ty: &Type) -> Result<Input, DataError> {
    doubles(shape, &(0..len).map(f64::from).collect::<Vec<_>>(), ty)
}

#[test]
fn every_number_type_is_read_in_both_byte_orders() {
    let read =
        |field: &str| contents(fixture("numbers.npy", &structure([(field, array(F32, 2))]))).1;
    for (codes, second) in [("u1 u2 u4 u8", 200.), ("i1 i2 i4 i8", -100.), ("f2 f4 f8", -2.5)] {
        for field in codes.split(' ').flat_map(|code| [format!("l_{code}"), format!("b_{code}")]) {
            assert_eq!(read(&field), floats(&[1., second]), "{field}");
        }
    }
    assert_eq!(read("truth"), floats(&[1., 0.]));
}

#[test]
fn every_version_and_order_is_read() {
    let ty = array(VEC3, None);
    assert_eq!(contents(fixture("points.npy", &ty)), (vec![4], points(4)));
    assert_eq!(contents(fixture("version2.npy", &ty)), (vec![4], points(4)));
    assert_eq!(contents(fixture("fortran.npy", &ty)), (vec![2, 4], points(8)));
    assert_eq!(contents(fixture("empty.npy", &ty)), (vec![0], vec![]));
    let greek = array(structure([("β", U32), ("α", U32)]), None);
    assert_eq!(contents(fixture("version3.npy", &greek)).1, words(&[2, 1]));
    assert_eq!(contents(counting("(2L, 3L)", 6, &ty)), (vec![2], points(2)));
}

#[test]
fn trailing_axes_or_a_flat_array_fill_the_element() {
    let matrices = array(Type::Matrix { scalar: Scalar::F32, columns: 2, rows: 3 }, None);
    for shape in ["(2, 2, 3)", "(2, 6)", "(12,)"] {
        assert_eq!(contents(counting(shape, 12, &matrices)), (vec![2], points(4)), "{shape}");
    }
    assert_eq!(contents(counting("(3,)", 3, &array(VEC3, None))), (vec![1], points(1)));
    assert_eq!(contents(counting("(2, 2, 3)", 12, &array(VEC3, 4))), (vec![], points(4)));
    assert_eq!(contents(doubles("()", &[7.], &U32)).1, words(&[7]));
}

#[test]
fn a_wrong_shape_says_what_was_expected() {
    let vectors = array(VEC3, None);
    for (shape, len, ty, expected) in [
        ("(3, 4)", 12, &vectors, "(N, 3) or a flat (3N,)"),
        ("(2, 6)", 12, &vectors, "(N, 3) or a flat (3N,)"),
        ("(7,)", 7, &particles(), "(N, 5) or a flat (5N,)"),
        ("(3, 3)", 9, &array(VEC3, 4), "(4, 3) or a flat (12,)"),
        ("(4,)", 4, &VEC3, "(3,)"),
        ("()", 1, &array(F32, None), "(N,)"),
    ] {
        let message = format!("expected the shape {expected}, and found {shape}");
        assert_eq!(refusal(counting(shape, len, ty)), message);
    }
}

#[test]
fn a_stated_shape_reshapes_and_must_agree() {
    let open = |ty, shape| Input::open(&fixture_path("points.npy"), "xs", &ty, Some(shape));
    assert_eq!(contents(open(array(VEC3, None), &[2, 2])), (vec![2, 2], points(4)));
    assert_eq!(
        refusal(open(array(VEC3, None), &[4, 3])),
        "--shape gives 12 elements, and the data has 4"
    );
    assert_eq!(refusal(open(array(VEC3, 4), &[4])), "its size is fixed, so it takes no --shape");
}

#[test]
fn a_value_that_does_not_fit_is_named_with_its_file_and_index() {
    let mut input = doubles("(2, 2)", &[0., 1., 1.5, 2.], &array(U32, None)).unwrap();
    assert_eq!(
        input.read(0..16).unwrap_err().to_string(),
        "cannot fill `xs` (array<u32>) from a.npy: the value 1.5 at [1, 0] does not fit in u32"
    );
    let misfits = [
        (-1., U32),
        (4294967296., U32),
        (2147483648., I32),
        (f64::NAN, I32),
        (1e300, F32),
        (65520., F16),
    ];
    for (value, ty) in misfits {
        let message = format!("the value {value:?} at [0] does not fit in {ty}");
        assert_eq!(refusal(doubles("(1,)", &[value], &array(ty, None))), message);
    }
    let late = [vec![0; 8 * 100_000], i64::MAX.to_le_bytes().into()].concat();
    assert_eq!(
        refusal(load("a.npy", npy("'<i8'", "(100001,)", &late), &array(U32, None))),
        "the value 9223372036854775807 at [100000] does not fit in u32"
    );
    let whole_masses = array(structure([("body", structure([("mass", I32)]))]), None);
    assert_eq!(
        refusal(fixture("table.npy", &whole_masses)),
        "the value 0.5 at [0].body.mass does not fit in i32"
    );
}

#[test]
fn floats_round_to_the_nearest_and_may_be_infinite() {
    let singles = doubles("(3,)", &[0.1, f64::NEG_INFINITY, f64::NAN], &array(F32, None));
    assert_eq!(contents(singles).1, floats(&[0.1, f32::NEG_INFINITY, f32::NAN]));
    // The first is so little past a tie that it becomes one as an `f32`.
    let values =
        [1. + 2f64.powi(-11) + 2f64.powi(-40), 1. + 2f64.powi(-11), 65519.999999, f64::INFINITY];
    assert_eq!(
        contents(doubles("(4,)", &values, &array(F16, None))).1,
        words(&[0x3c00_3c01, 0x7c00_7bff])
    );
}

#[test]
fn structs_are_filled_by_field_name_or_in_order() {
    let flat = doubles("(2, 5)", &[1., 2., 3., 0.5, 7., 4., 5., 6., 1.5, 8.], &particles());
    for input in [fixture("particles.npy", &particles()), fixture("table.npy", &particles()), flat]
    {
        assert_eq!(contents(input), (vec![2], particle_bytes()));
    }
    let padded = array(structure([("pos", VEC3), ("_pad", F32)]), None);
    assert_eq!(
        contents(fixture("particles.npy", &padded)).1,
        floats(&[1., 2., 3., 0., 4., 5., 6., 0.])
    );
}

#[test]
fn fields_that_do_not_match_are_refused() {
    let refused = |name, ty| refusal(fixture("table.npy", &array(structure([(name, ty)]), None)));
    assert_eq!(
        refused("vel", VEC3),
        "no field is named `vel`; the file has `é`, `body`, `when`, `pos`"
    );
    assert_eq!(refused("pos", VEC4), "in the field `pos`, expected the shape (4,), and found (3,)");
    assert_eq!(
        refused("body", F32),
        "in the field `body`, expected plain numbers, and found the fields `id`, `mass`"
    );
    assert!(refused("when", U32).starts_with("in the field `when`, the dtype is <M8[ns]"));
}

#[test]
fn a_header_comes_from_one_record_or_from_set() {
    let expected = (vec![2], [words(&[2, 0, 0, 0]), points(2)].concat());
    let (read, whole) = (["count".into(), "items".into()], fixture("list.npy", &list()).unwrap());
    whole.require(&read).unwrap();
    assert_eq!(contents(Ok(whole)), expected);

    let mut rows = counting("(2, 3)", 6, &list()).unwrap();
    let unset = rows.require(&read).unwrap_err().problem.to_string();
    assert_eq!(unset, "the kernel reads `xs.count`, which nothing sets; add --set xs.count=VALUE");
    rows.set("count", "2").unwrap();
    rows.require(&read).unwrap();
    assert_eq!(contents(Ok(rows)), expected);
}

#[test]
fn a_row_may_share_its_members_name_with_the_array() {
    let ty = structure([("count", U32), ("v", array(structure([("v", U32), ("w", U32)]), None))]);
    let row = npy("[('v', '<u4'), ('w', '<u4')]", "(1,)", &words(&[5, 6]));
    assert_eq!(contents(load("a.npy", row, &ty)).1, words(&[0, 5, 6]));
    let whole = encode("a.npy", &ty, &[1], &words(&[4, 5, 6])).unwrap();
    assert_eq!(contents(load("a.npy", whole, &ty)).1, words(&[4, 5, 6]));
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let (ty, file) = (array(F32, None), fixture_bytes("points.npy"));
    let refused = |bytes: &[u8]| refusal(load("a.npy", bytes, &ty));
    assert_eq!(
        refused(&file[..170]),
        "the file is cut short: it has 170 bytes, and its header calls for 176"
    );
    assert_eq!(
        refused(&file.repeat(2)),
        "the file is too long: it has 352 bytes, and its header calls for 176"
    );
    assert!(refused(&npy("'<f4'", "(4294967296, 4294967296)", &[])).contains("cut short"));
    assert!(refused(&npy(&"[".repeat(50_000), "()", &[])).ends_with("its header is damaged"));
    assert!(refused(b"").ends_with("it is empty"));
    assert!(refused(b"PK\x03\x04").ends_with("like an .npz"));
    assert!(refused(b"1,2,3\n").ends_with("it does not start as one"));
    assert!(refused(&fixture_bytes("objects.npy")).starts_with("it holds pickled Python objects"));
    assert!(refused(&fixture_bytes("complex.npy")).starts_with("the dtype is <c16"));
}

#[test]
fn outputs_are_what_numpy_writes() {
    // NumPy pads its header further, to leave room for a longer shape.
    let parts = |file: Vec<u8>| {
        let (header, data) =
            file.split_at(10 + usize::from(u16::from_le_bytes([file[8], file[9]])));
        assert!(header.len() % 64 == 0 && header.ends_with(b"\n"));
        (
            file[..8].to_vec(),
            String::from_utf8_lossy(header[10..].trim_ascii()).into_owned(),
            data.to_vec(),
        )
    };
    for (file, ty, len, bytes) in [
        ("points.npy", array(VEC3, None), 4, points(4)),
        ("points.npy", structure([("values", array(VEC3, None))]), 4, points(4)),
        ("empty.npy", array(VEC3, None), 0, vec![]),
        ("particles.npy", particles(), 2, particle_bytes()),
        ("list.npy", list(), 2, [words(&[2, 0, 0, 0]), points(2)].concat()),
    ] {
        assert_eq!(parts(encode(file, &ty, &[len], &bytes).unwrap()), parts(fixture_bytes(file)));
    }
    assert!(encode("a.npy", &list(), &[1 << 28], &[]).unwrap_err().contains("under 2 GiB"));
}
