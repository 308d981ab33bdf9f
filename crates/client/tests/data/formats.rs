//! `.safetensors`, `.png` and `.bin` files.

use crate::support::*;

#[test]
fn a_tensor_is_picked_by_key_by_name_or_by_being_alone() {
    let read = |file| contents(fixture(file, &array(F32, None))).1;
    assert_eq!(read("several.safetensors#a"), floats(&[1., 2.]));
    assert_eq!(read("several.safetensors#b#1.bin"), floats(&[3.5]));
    assert_eq!(read("several.safetensors"), floats(&[1., 0.]));
    assert_eq!(read("bf16.safetensors"), floats(&[1.5, -256.]));
    assert_eq!(contents(fixture("points.safetensors", &array(VEC3, None))), (vec![4], points(4)));

    let unknown = refusal(fixture("several.safetensors#c", &F32));
    assert_eq!(unknown, "no tensor is named `c`; the file has `a`, `b#1.bin`, `xs`");
    let path = fixture_path("several.safetensors");
    let unclear = refusal(pitchin_client::data::Input::open(&path, "ys", &F32, None));
    assert_eq!(
        unclear,
        "add #KEY to the file's name to pick a tensor; it has `a`, `b#1.bin`, `xs`"
    );
}

#[test]
fn a_tensor_file_of_the_wrong_length_is_refused() {
    let file = fixture_bytes("points.safetensors");
    let refused = |bytes: &[u8]| refusal(load("a.safetensors", bytes, &array(F32, None)));
    assert_eq!(
        refused(&file[..100]),
        "the file is cut short: it has 100 bytes, and its header calls for 120"
    );
    assert!(refused(&file.repeat(2)).starts_with("the file is too long"));
}

#[test]
fn a_tensor_is_written_as_safetensors_writes_it() {
    let written = encode("a.safetensors", &array(VEC3, None), &[4], &points(4));
    assert_eq!(written.unwrap(), fixture_bytes("points.safetensors"));
    let refused = |ty| encode("a.safetensors", &ty, &[0], &[]).unwrap_err();
    assert!(refused(particles()).starts_with("a tensor has one type of number"));
    assert!(refused(list()).starts_with("a tensor has no room for the members before `items`"));
}

#[test]
fn every_kind_of_image_becomes_rgba() {
    let rgba: Vec<_> = (0..24).map(|index| index * 10).collect();
    let rgb = rgba.chunks(4).flat_map(|pixel| [pixel[0], pixel[1], pixel[2], 255]).collect();
    for (file, shape, bytes) in [
        ("rgba.png", [2, 3], rgba),
        ("rgb.png", [2, 3], rgb),
        ("grey-alpha.png", [1, 2], vec![10, 10, 10, 20, 30, 30, 30, 40]),
        ("bits.png", [1, 2], vec![255, 255, 255, 255, 0, 0, 0, 255]),
        ("palette.png", [1, 2], vec![4, 5, 6, 255, 1, 2, 3, 0]),
    ] {
        let units: Vec<_> = bytes.iter().map(|&byte| f32::from(byte) / 255.).collect();
        assert_eq!(contents(fixture(file, &array(VEC4, None))), (shape.into(), floats(&units)));
        assert_eq!(contents(fixture(file, &array(U32, None))), (shape.into(), bytes), "{file}");
    }
}

#[test]
fn sixteen_bits_are_kept_in_floats_and_rounded_in_bytes() {
    let [dark, mid] = [255. / 65535., 32768. / 65535.];
    let units = floats(&[dark, dark, dark, 1., mid, mid, mid, 1.]);
    assert_eq!(contents(fixture("grey16.png", &array(VEC4, None))).1, units);
    assert_eq!(
        contents(fixture("grey16.png", &array(U32, None))).1,
        words(&[0xff01_0101, 0xff80_8080])
    );
}

#[test]
fn an_image_that_cannot_be_read_whole_is_refused() {
    assert!(refusal(fixture("rgba.png", &array(F32, None))).ends_with("and not f32"));
    assert!(refusal(fixture("animated.png", &array(U32, None))).contains("animation"));
    let file = fixture_bytes("rgba.png");
    for len in 0..file.len() {
        let message = refusal(load("a.png", &file[..len], &array(U32, None)));
        assert!(message.starts_with("it is not a valid .png file"), "{message}");
    }
}

#[test]
fn images_are_written_clamped_and_with_their_header() {
    let reread =
        |file: Result<Vec<u8>, _>| contents(load("a.png", file.unwrap(), &array(U32, None)));
    let units = floats(&[0.5, 1.5, -1., f32::NAN, 1., 0., 0.2, 1.]);
    let bytes = vec![128, 255, 0, 0, 255, 0, 51, 255];
    assert_eq!(
        reread(encode("a.png", &array(VEC4, None), &[1, 2, 1], &units)),
        (vec![2, 1], bytes.clone())
    );
    assert_eq!(
        reread(encode("a.png", &array(array(U32, 2), 1), &[], &bytes)),
        (vec![1, 2], bytes.clone())
    );

    let ty = structure([("width", U32), ("pixels", array(U32, None))]);
    let file = encode("a.png", &ty, &[1, 2], &[words(&[2]), bytes.clone()].concat());
    assert!(String::from_utf8_lossy(file.as_ref().unwrap()).contains(r#"{"width": 2}"#));
    assert_eq!(reread(file), (vec![1, 2], bytes));
}

#[test]
fn an_image_needs_two_axes_and_a_pixel() {
    let refused = |shape| encode("a.png", &array(U32, None), shape, &[]).unwrap_err();
    assert_eq!(
        refused(&[6]),
        "an image has two axes, and the shape is (6,); use --grid W,H or --shape points=H,W"
    );
    assert!(refused(&[0, 4]).starts_with("the image is 4 by 0"));
}

#[test]
fn a_raw_file_of_the_wrong_length_is_told_the_stride() {
    let refused = |ty| {
        refusal(load("a.bin", [0; 20], &ty))
            .replace("the file has 20 bytes, and the type takes ", "")
    };
    assert_eq!(refused(particles()), "whole elements at a stride of 32 bytes, 12 of them padding");
    assert_eq!(refused(array(U32, 4)), "16: 4 elements at a stride of 4 bytes");
    assert_eq!(refused(VEC3), "12");
    assert!(refused(list()).starts_with("16 bytes of header and then whole elements"));
}
