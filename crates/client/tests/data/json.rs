//! JSON files, `--set`, and the members that must have a value.

use pitchin_client::data::Input;
use pitchin_core::layout::Type;

use crate::support::*;

fn params() -> Type {
    let light = structure([("pos", VEC3), ("power", F32), ("_pad", U32)]);
    structure([("steps", U32), ("scale", F32), ("light", light)])
}

#[test]
fn nesting_gives_the_shape() {
    let read = |json: &str, ty| contents(load("a.json", json, &array(ty, None)));
    assert_eq!(read("[[1, 2.0], [3e0, true]]", U32), (vec![2, 2], words(&[1, 2, 3, 1])));
    assert_eq!(read("\u{feff}[[0,1,2],\r\n [3,4,5]]\r\n", VEC3), (vec![2], points(2)));
    assert_eq!(read("[0, 1, 2, 3, 4, 5]", VEC3), (vec![2], points(2)));
    assert_eq!(read("[]", VEC3), (vec![0], vec![]));
}

#[test]
fn objects_or_numbers_fill_structs() {
    let objects = r#"[{"pos": [1, 2, 3], "body": {"id": 7, "mass": 0.5}},
                      {"body": [1.5, 8], "pos": [4, 5, 6]}]"#;
    for json in [objects, "[[1, 2, 3, 0.5, 7], [4, 5, 6, 1.5, 8]]"] {
        assert_eq!(contents(load("a.json", json, &particles())), (vec![2], particle_bytes()));
    }
    for json in ["[1, 2]", r#"{"values": [1, 2]}"#] {
        let wrapper = structure([("values", array(U32, None))]);
        assert_eq!(contents(load("a.json", json, &wrapper)), (vec![2], words(&[1, 2])));
    }
}

#[test]
fn errors_give_the_line_and_the_column() {
    let numbers = array(U32, None);
    for (json, ty, expected) in [
        ("[1,\r\n -2]", &numbers, "the value -2 does not fit in u32 at line 2 column 3"),
        ("[1,\n null]", &numbers, "invalid type: null, expected a number at line 2 column 5"),
        ("[\"1\"]", &numbers, "invalid type: string \"1\", expected a number at line 1 column 4"),
        ("[{}]", &numbers, "invalid type: object, expected a number at line 1 column 3"),
        ("[1, 2,]", &numbers, "trailing comma at line 1 column 7, near `]`"),
        ("// counts\n[1]", &numbers, "expected value at line 1 column 1, near `// counts`"),
        ("[-Infinity]", &numbers, "and \"-Infinity\" in quotes"),
        ("[1,\n2", &numbers, "it ends too soon, at line 2"),
        ("\n", &numbers, "it is not valid JSON: it is empty"),
        ("[1] [2]", &numbers, "trailing characters at line 1 column 5, near `[2]`"),
        ("[[1, 2],\n[3]]", &numbers, "as in the arrays before, and found 1 at line 2 column 3"),
        ("[[1], 2]", &numbers, "all arrays of one shape at line 1 column 7"),
        ("[1, []]", &numbers, "all arrays of one shape at line 1 column 6"),
        ("[{\"pos\": [1, 2, 3]}]", &particles(), "`body` is missing at line 1 column 19"),
        ("[{\"pos\": [1, 2]}]", &particles(), "the shape (3,), and found (2,) at line 1 column 16"),
        ("{\"step\": 1}", &params(), "`scale`, `light`, and found `step` at line 1 column 7"),
        ("{\"steps\": 1, \"steps\": 2}", &params(), "`steps` is given twice at line 1 column 20"),
        ("5", &numbers, "expected the shape (N,), and found ()"),
    ] {
        let message = refusal(load("a.json", json, ty));
        assert!(message.ends_with(expected), "{json}: {message}");
    }
    assert!(refusal(load("a.json", "[".repeat(100_000), &numbers)).contains("recursion limit"));
    assert!(refusal(load("a.json", b"\xff\xfe[\0]\0", &numbers)).contains("not UTF-8"));
}

#[test]
fn every_float_reads_back() {
    let bytes = floats(&[0.1, -0., f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 7.038531e-26]);
    let json = encode("a.json", &array(F32, None), &[2, 3], &bytes).unwrap();
    let expected =
        "[[0.1, -0.0, \"NaN\"],\n[\"Infinity\", \"-Infinity\", 7.038530691851209e-26]]\n";
    assert_eq!(String::from_utf8_lossy(&json), expected);
    assert_eq!(contents(load("a.json", json, &array(F32, None))), (vec![2, 3], bytes));
}

#[test]
fn a_header_is_written_with_its_array() {
    let json =
        encode("a.json", &list(), &[2], &[words(&[2, 9, 9, 9]), points(2)].concat()).unwrap();
    let expected = "{\"count\": 2, \"items\": [[0.0, 1.0, 2.0],\n[3.0, 4.0, 5.0]]}\n";
    assert_eq!(String::from_utf8_lossy(&json), expected);
}

#[test]
fn set_fills_members_until_nothing_that_is_read_is_missing() {
    let (mut input, read) = (Input::blank("p", &params(), None), ["steps".into(), "light".into()]);
    let missing = |input: &Input| input.require(&read).unwrap_err().to_string();
    assert_eq!(
        missing(&input),
        "cannot fill `p` (S): the kernel reads `p.steps`, `p.light`, which nothing sets; add \
         --set p.steps=VALUE --set p.light=VALUE"
    );
    input.set("", r#"{"steps": 1}"#).unwrap();
    input.set("light.pos", "[1, 2, 3]").unwrap();
    assert!(missing(&input).ends_with("nothing sets; add --set p.light.power=VALUE"));
    input.set("light", r#"{"power": 4}"#).unwrap();
    input.set("steps", "5").unwrap();
    input.require(&read).unwrap();
    let expected = [words(&[5, 0, 0, 0]), floats(&[1., 2., 3., 4.]), vec![0; 16]].concat();
    assert_eq!(contents(Ok(input)), (vec![], expected));
}

#[test]
fn set_names_what_is_wrong() {
    let refused =
        |field, json| Input::blank("p", &params(), None).set(field, json).unwrap_err().to_string();
    assert_eq!(
        refused("light.colour", "1"),
        "cannot set `p.light.colour`: `p.light` has no member `colour`; its members are `pos`, `power`, `_pad`"
    );
    assert_eq!(
        refused("steps", "0.5"),
        "cannot set `p.steps`: the value 0.5 does not fit in u32 at line 1 column 3"
    );
    assert_eq!(
        refused("light.pos", "1"),
        "cannot set `p.light.pos`: expected the shape (3,), and found ()"
    );
}

#[test]
fn setting_the_array_gives_its_length_and_keeps_a_files_header() {
    let header = words(&[2, 0, 0, 0]);
    let raw = load("a.bin", [header.clone(), points(2)].concat(), &list());
    for mut input in [fixture("list.npy", &list()).unwrap(), raw.unwrap()] {
        input.set("items", "[0, 1, 2, 3, 4, 5, 6, 7, 8]").unwrap();
        assert_eq!(contents(Ok(input)), (vec![3], [header.clone(), points(3)].concat()));
    }
    let unsized_list = Input::blank("xs", &list(), None).require(&[]).unwrap_err();
    assert!(unsized_list.to_string().contains("--shape xs=N"));
    let mut stated = Input::blank("xs", &list(), Some(&[2]));
    assert!(stated.set("items", "[0, 1, 2]").unwrap_err().to_string().contains("--shape gives 2"));
    assert_eq!(contents(Ok(stated)), (vec![2], vec![0; 48]));
}
