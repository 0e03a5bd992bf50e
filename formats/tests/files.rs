//! Reading and writing Matrix Market, `.npy` and CSV.

mod common;

use std::io::Write;
use std::path::Path;

use neardag_formats::MatrixFile;
use neardag_formats::internal::OutputFormat;
use num_complex::Complex;

use crate::common::{Rows, assert_refused, dense, gzip, open, read, save};

fn npy(version: u8, descr: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

fn file(kind: &str, body: &str) -> String {
    format!("%%MatrixMarket matrix {kind}\n{body}")
}

#[test]
fn every_real_kind_gives_its_matrix() {
    for (kind, body, rows) in [
        ("coordinate real general", "2 2 3\n1 2 1.5\n2 1 -2\n1 2 1\n", [[0.0, 2.5], [-2.0, 0.0]]),
        ("coordinate integer symmetric", "2 2 2\n1 1 4\n1 2 3\n", [[4.0, 3.0], [3.0, 0.0]]),
        ("coordinate pattern symmetric", "2 2 1\n2 1\n", [[0.0, 1.0], [1.0, 0.0]]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 5\n", [[0.0, -5.0], [5.0, 0.0]]),
        ("array real general", "2 2\n1\n2\n3\n4\n", [[1.0, 3.0], [2.0, 4.0]]),
        ("array real symmetric", "2 2\n1\n2\n3\n", [[1.0, 2.0], [2.0, 3.0]]),
        ("array real skew-symmetric", "2 2\n7\n", [[0.0, -7.0], [7.0, 0.0]]),
    ] {
        assert_eq!(read(file(kind, body).as_bytes()).unwrap(), rows, "{kind}");
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = file("coordinate real general", "% café\n2 2 2\n1 1 1.5e2\n2 2 -.5\n");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let members = [gzip(&clean.as_bytes()[..9]), gzip(&clean.as_bytes()[9..])].concat();
    let latin1 = clean.chars().map(|c| c as u8).collect();
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \n\n"),
        clean.replace(' ', "\t "),
        clean.replace("e2", "D+02"),
        clean.replace("e2\n", "e2 % a remark\n% another\n"),
        clean.to_uppercase(),
        clean.trim_end().to_owned(),
        format!("\u{feff}\n{clean}"),
    ];
    for bytes in
        texts.map(String::into_bytes).into_iter().chain([utf16, big_endian, latin1, members])
    {
        assert_eq!(
            read(&bytes).unwrap(),
            [[150.0, 0.0], [0.0, -0.5]],
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_bad_file_gives_its_line_and_the_cause() {
    let general = |body| file("coordinate real general", body);
    for (text, line, cause) in [
        (String::new(), 1, "empty"),
        ("1 2\n3 4\n".into(), 1, "expected a banner"),
        (file("array pattern general", ""), 1, "\"pattern\""),
        (general("0 3 0\n"), 2, "empty: 0 x 3"),
        (file("coordinate complex general", "1 1 1\n1 1 1\n"), 3, "imaginary part"),
        (file("array complex general", "1 1\n1\n"), 3, "imaginary part"),
        (file("array complex general", "1 1\n1 inf\n"), 3, "not finite"),
        (general("% only this\n"), 2, "before the line with the sizes"),
        (general("2 2\n"), 2, "rows, columns and entries"),
        (general("2 -2 1\n"), 2, "rows, columns and entries"),
        (general("2 2 3\r\n1 1 1\r\n\r\n2 2 1\r\n"), 5, "after 2 of its 3 entries"),
        (general("2 2 2\n1 1 1\n2 2"), 4, "in the middle of this line"),
        (general("2 2 1\n1 1 1\n2 2 1\n"), 4, "more entries"),
        (general("2 2 1\n0 1 1\n"), 3, "row must be from 1 to 2"),
        (general("2 2 1\n1 3 1\n"), 3, "column must be from 1 to 2"),
        (general("2 2 1\n1 2 NaN\n"), 3, "row 1, column 2"),
        (general("2 2 1\n1 2 1e999\n"), 3, "not finite"),
        (general("2 2 1\n1 2 1,5\n"), 3, "decimal point"),
        (general("2 2 1\n1 2 1 0\n"), 3, "a row, a column and a value"),
        (file("coordinate real symmetric", "2 2 2\n1 2 1\n2 1 1\n"), 4, "both sides"),
        (file("coordinate real skew-symmetric", "2 2 1\n2 2 1\n"), 3, "diagonal has 1 in row 2"),
        (file("array real symmetric", "2 3\n"), 2, "cannot be 2 x 3"),
        (file("array real general", "2 2\n1\n2\n3\n"), 5, "row 2, column 2"),
        (file("array real general", "2 2\n1 2\n3 4\n"), 3, "one value a line"),
        (file("array real general", "1 1\n1\n2\n"), 4, "more values"),
    ] {
        assert_refused(".MTX", text.as_bytes(), &format!("line {line}: "), cause);
    }
}

#[test]
fn complex_values_are_read_and_mirrored() {
    let a = Complex::new(1.0, 0.0);
    let b = Complex::new(0.02, -3.0);
    let c = Complex::new(0.0, 4.0);
    let zero = Complex::ZERO;
    let lower = "2 2 2\n1 1 1 0\n2 1 .02 -3\n";
    let parts = [1.0_f32, 0.0, 0.0, 4.0, 0.0, -4.0, 1.0, 0.0].map(f32::to_be_bytes).concat();
    let texts = [
        (file("coordinate complex general", lower), [[a, zero], [b, zero]]),
        (file("coordinate complex symmetric", lower), [[a, b], [b, zero]]),
        (file("coordinate complex hermitian", lower), [[a, b.conj()], [b, zero]]),
        (file("array complex hermitian", "2 2\n1 0\n0 4\n1 0\n"), [[a, -c], [c, a]]),
        (file("array complex skew-symmetric", "2 2\n.02 -3\n"), [[zero, -b], [b, zero]]),
        (" (1e+00+0e+00j)  (2e-02-3e+00j)\n (0+4j)  (0+-4j)\n".into(), [[a, b], [c, -c]]),
        ("1,2D-2-3i\n4i,0 - 4im\n".into(), [[a, b], [c, -c]]),
        ("1;0,02-3i\n4j;-4j\n".into(), [[a, b], [c, -c]]),
    ];
    let binary = (npy(1, "'>c8'", "False", "(2, 2)", &parts), [[a, c], [-c, a]]);
    for (bytes, rows) in texts.map(|(t, rows)| (t.into_bytes(), rows)).into_iter().chain([binary]) {
        let file = open(&bytes);
        assert!(file.is_complex());
        assert_eq!(dense(&file).unwrap(), rows, "{:?}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn every_real_dtype_is_read_in_either_byte_order() {
    for (code, little, value) in [
        ("b1", &[1][..], 1.0),
        ("b1", &[255], 1.0),
        ("i1", &[0xfe], -2.0),
        ("u1", &[0xfe], 254.0),
        ("i2", &(-300_i16).to_le_bytes(), -300.0),
        ("u2", &65_000_u16.to_le_bytes(), 65_000.0),
        ("i4", &(-70_000_i32).to_le_bytes(), -70_000.0),
        ("u4", &4_000_000_000_u32.to_le_bytes(), 4e9),
        ("i8", &(-5_000_000_000_i64).to_le_bytes(), -5e9),
        ("u8", &10_u64.pow(19).to_le_bytes(), 1e19),
        ("f2", &[0x00, 0xbe], -1.5),
        ("f2", &[0xff, 0x7b], 65_504.0),
        ("f2", &[0x01, 0x00], 1.0 / 16_777_216.0),
        ("f4", &0.375_f32.to_le_bytes(), 0.375),
        ("f8", &0.1_f64.to_le_bytes(), 0.1),
    ] {
        for (order, data) in [('<', little.to_vec()), ('>', little.iter().rev().copied().collect())]
        {
            let bytes = npy(1, &format!("'{order}{code}'"), "False", "(1, 1)", &data);
            assert_eq!(read(&bytes).unwrap(), [[value]], "{order}{code}");
        }
    }
}

#[test]
fn npy_versions_orders_and_ranks_give_their_matrix() {
    for (version, order, shape, rows) in [
        (1, "False", "(2, 3)", vec![vec![1.0, 2.0, 3.0], vec![4.0, 5.0, 6.0]]),
        (2, "True", "(2L, 3L)", vec![vec![1.0, 3.0, 5.0], vec![2.0, 4.0, 6.0]]),
        (3, "False", "(6,)", (1..=6).map(|value| vec![f64::from(value)]).collect()),
    ] {
        let bytes = npy(version, "'|u1'", order, shape, &[1, 2, 3, 4, 5, 6]);
        assert_eq!(open(&bytes).is_vector(), shape == "(6,)");
        assert_eq!(read(&bytes).unwrap(), rows);
    }
}

#[test]
fn npy_headers_as_other_writers_spell_them_are_read() {
    let value = 0.1_f64.to_ne_bytes();
    for descr in ["'=f8'", "'|f8'", "'f8'", "\"f8\"", "u'f8'", "\n 'f8'"] {
        let mut bytes = npy(1, descr, "False", "(1,)", &value);
        assert_eq!(read(&bytes).unwrap(), [[0.1]], "{descr}");
        let header_end = bytes.len() - value.len();
        bytes[header_end - 1] = 0;
        assert_eq!(read(&bytes).unwrap(), [[0.1]], "{descr}, padded with NUL");
    }
}

#[test]
fn a_bad_binary_file_gives_the_cause() {
    let halves = |shape, data: &[u8]| npy(1, "'<f2'", "False", shape, data);
    let packed = gzip(&halves("(2, 2)", &[0; 8]));
    for (bytes, cause) in [
        (halves("(2, 2)", &[0; 5]), "ends before the value in row 2, column 1"),
        (gzip(&halves("(2, 2)", &[0; 5])), "ends before the value in row 2, column 1"),
        (halves("(60000, 60000)", &[]), "ends before the value in row 1, column 1"),
        (halves("(99999999999, 99999999999)", &[]), "no file can hold"),
        (halves("(1, 2)", &[0, 0, 0, 0x7e]), "row 1, column 2, \"NaN\", is not finite"),
        (halves("(1,)", &[0; 4]), "more data"),
        (halves("(0, 3)", &[]), "empty: 0 x 3"),
        (halves("()", &[0; 2]), "0 dimensions"),
        (halves("(1, 1, 1)", &[0; 2]), "3 dimensions"),
        (halves("(-1,)", &[]), "'shape'"),
        (halves("(1,)", &[])[..20].to_vec(), "ends early"),
        (npy(1, "'|O'", "False", "(1,)", &[]), "dtype object"),
        (npy(1, "'<U3'", "False", "(1,)", &[]), "dtype \"<U3\""),
        (npy(1, "[('a', '<f8')]", "False", "(1,)", &[]), "structured"),
        (npy(1, "'<d'", "False", "(1,)", &[]), "found \"{'descr': '<d', 'fortran_order'"),
        (npy(1, "'<f8'", "no", "(1,)", &[]), "'fortran_order': no, 'shape': (1,), }\""),
        (npy(4, "'<f8'", "False", "(1,)", &[]), "version"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff".to_vec(), "over the limit"),
        (b"PK\x03\x04".to_vec(), ".npz"),
        (gzip(&[&[0; 257][..], b"ustar"].concat()), "tar archive"),
        (packed[..packed.len() - 3].to_vec(), "gzip data is damaged"),
        (vec![0; 64], "binary"),
        (b"1\0,\x002\0\n\0".to_vec(), "UTF-16 without a byte-order mark"),
        (npy(1, &"[".repeat(9000), "False", "(1,)", &[]), "structured"),
    ] {
        assert_refused(".npy", &bytes, "", cause);
    }
}

#[test]
fn tables_as_programs_and_people_save_them_give_their_matrix() {
    for text in [
        "1.5,2\n-3,40",
        "\u{feff}1.5, 2,\r\n\r\n,,\r\n\u{2212}3,\t4D1,\r\n",
        "1,5;2\r-3;40\r",
        "1.5;2;\n-3;40;\n",
        "1,5\t2\n-3\t40\n",
        "  1.5   2\n -3\t40\n",
        "1,5 2\n-3 40\n",
        "\"1.5\",\"2\",\"\"\n\"-3\",\"40\",\"\"\n",
        "\"1,5\",2\n-3,40\n",
        "# made by hand\nRun 7 of 2024\n\n\"a, b\",c\n1.5,2\n# half\n-3,40\n",
        "sep=;\n2x2 matrix;\na;b\n1,5;2\n-3;40\n",
        ",0,1\n0,1.5,2\n1,-3,40\n",
        "\t0\t1\nx\t1.5\t2\ny\t-3\t40\n",
        ",a,b\n7,1.5,2\n3,-3,40\n",
        "name,a,b\nx,1.5,2\ny,-3,40\n",
        "\"\",\"V1\",\"V2\"\n\"1\",1.5,2\n\"2\",-3,40\n",
        "\"V1\" \"V2\"\n\"1\" 1.5 2\n\"2\" -3 40\n",
        "\"1\" 1.5 2\n\"2\" -3 40\n",
        "a, \"b, c\"\n1.5, \"2\"\n-3, 40\n",
        "# name: trial\n# type: matrix\n1.5,2\n-3,40\n",
        "# name: trial\n# type: measured\n# rows: 2\n# columns: a, b\n1.5,2\n-3,40\n",
        "P1\n1.5 2\n-3 40\n",
        "CDF,mustard\n1.5,2\n-3,40\n",
        ",,\n,a,b\n,1.5,2\n,-3,40\n",
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), [[1.5, 2.0], [-3.0, 40.0]], "{text:?}");
    }
    for (text, rows) in [
        ("1,5\n2,5\n", vec![vec![1.0, 5.0], vec![2.0, 5.0]]),
        ("sep=;\n1,5\n2,5\n", vec![vec![1.5], vec![2.5]]),
        ("Title\n\"\"\nb\n1.234\n2.345\n", vec![vec![1.234], vec![2.345]]),
        ("1,234;2\n", vec![vec![1.234, 2.0]]),
        ("0,1\n1,0\n", vec![vec![0.0, 1.0], vec![1.0, 0.0]]),
        ("a,b\n0,1\n2.5,3\n", vec![vec![0.0, 1.0], vec![2.5, 3.0]]),
        (&"1,2\n".repeat(300), vec![vec![1.0, 2.0]; 300]),
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), rows, "{text:?}");
    }
}

#[test]
fn a_table_that_could_mean_other_numbers_is_refused() {
    for (text, line, cause) in [
        ("a,b\n", 1, "empty: 0 x 0"),
        ("1,2\n3\n", 2, "has length 1"),
        ("1,2\n\n3,4,5\n", 3, "has length 3"),
        ("1,,3\n4,5,6\n", 1, "row 1, column 2 is empty"),
        ("1\t2\n\t4\n", 2, "row 2, column 1 is empty"),
        ("1.5\n\"\"\n2\n", 2, "row 2, column 1 is empty"),
        ("a,b\n1,2\n3,nan\n", 3, "row 2, column 2, \"nan\", is not finite"),
        ("inf,inf\n1,2\n", 1, "not finite"),
        ("NA,NA\n1,2\n", 1, "\"NA\""),
        ("1,2\n#N/A,4\n", 2, "\"#N/A\""),
        ("x,2\n3,4\n", 1, "\"x\", is not a number"),
        ("name,1,2\nx,3,4\ny,5,6\n", 1, "\"name\""),
        ("Title\nname,1\nx,3\ny,5\n", 2, "\"name\""),
        ("$1,$2\n3,4\n", 1, "\"$1\""),
        ("(1,5);2\n", 1, "as a pair"),
        ("(0, 0)\t2.5\n(1, 1)\t4.5\n", 1, "as a pair"),
        ("(1, 2)\n(3, 4)\n", 1, "a complex number or a row"),
        ("(1,2) (inf,0)\n", 1, "not finite"),
        ("1,\"2\"3\n", 1, "not a number"),
        ("1 2\n10-200 4\n", 2, "not a number"),
        ("1 2\n1.5-20 4\n", 2, "not a number"),
        ("# rows: 3\n# columns: 2\n1,2\n3,4\n", 1, "declares 3 rows, but the matrix has 2"),
        ("# rows: 2\n# columns: 3\n1,2\n3,4\n", 2, "declares 3 columns"),
        ("3 2\n1.5 2\n3 4\n5 6\n", 1, "the sizes of the rows below"),
        ("2;1.234,5\n", 1, "thousands"),
        ("1 234\t5 678\n", 1, "thousands"),
        ("1.234;2,5\n", 1, "another decimal mark"),
        ("1;2\n1.234;5\n", 2, "\"1.234\" could have"),
        ("\"1,234\",5\n", 1, "\"1,234\" could have"),
        ("a,b\n1,5,2,5\n", 1, "2 names"),
        ("0,1\n1,2\n3,4\n", 1, "header=False"),
        ("0,1,2\n1.5,2,3\n", 1, "header=False"),
        (",0,1\n1,0,0\n0,1,0\n", 2, "labels"),
        ("id,a\n0,1.5\n1,2.0\n", 2, "index=False"),
        ("1;2\n#WERT!;4\n", 2, "\"#WERT!\""),
        ("b\n\"\"\n2\n", 2, "is empty"),
        ("V1 V2\n1 5 6\n2 7 8\n", 2, "labels or values"),
        ("% first\n%%MatrixMarket matrix array real general\n1 1\n", 2, "first line"),
    ] {
        assert_refused(".csv", text.as_bytes(), &format!("line {line}: "), cause);
    }
}

#[test]
fn e3_fortran_exponents_without_a_letter_are_read() {
    let table = "  0.2000000E+01  0.0000000E+00\n  0.1000000-119 -4.0000000+200\n";
    assert_eq!(read(table.as_bytes()).unwrap(), [[2.0, 0.0], [1e-120, -4e200]]);
    let market = file("array real general", "1 1\n-.25-101\n");
    assert_eq!(read(market.as_bytes()).unwrap(), [[-0.25e-101]]);
}

#[test]
fn e3_pairs_in_a_table_are_complex_numbers() {
    let rows = [[Complex::new(0.0, 2.0), Complex::ZERO], [Complex::new(-1.5, 1e-120), 4.0.into()]];
    for text in [
        "(0,2) (0,0)\n(-1.5,1e-120) (4,0)\n",
        "(0,2),(0,0)\n(-1.5,1e-120),(4,0)\n",
        "a;b\n(0,2);(0,0)\n(-1.5,1e-120);(4,0)\n",
        "\"(0,2)\",\"(0,0)\"\n\"(-1.5,1e-120)\",\"(4,0)\"\n",
        " (  0.0,  2.0) (  0.0,  0.0)\n ( -1.5,  0.1-119) (  4.0D0,  0.0)\n",
    ] {
        let file = open(text.as_bytes());
        assert!(file.is_complex());
        assert_eq!(dense(&file).unwrap(), rows, "{text:?}");
    }
    assert_eq!(dense(&open(b"(0,2)\n(0,0)\n")).unwrap(), [[rows[0][0]], [rows[0][1]]]);
}

#[test]
fn other_programs_formats_are_refused_by_name() {
    for (bytes, name) in [
        (&b"ARMA_MAT_TXT_FN008\n1 2\n1.5 2.5\n"[..], "Armadillo"),
        (b"A\n3\n262914\n197888\n5\n", "R's format"),
        (b"P2\n2 1\n7 9\n", "Netpbm"),
        (b"# Directed graph\n# Nodes: 3 Edges: 2\n5\t7\n7\t9\n", "SNAP"),
        (b"Vec Object: 1 MPI process\n  type: seq\n1.\n2.\n", "PETSc"),
        (b"[[1, 2],\n [3, 4]]\n", "JSON"),
        (b"<?xml version=\"1.0\"?>\n<a>\n1 2\n", "XML"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 12\n", "Git LFS"),
        (b"Octave-1-L\0\x01\0\0\0A", "save -text"),
        (b"CDF\x01\0\0\0\0", "NetCDF"),
        (b"PAR1\x15\0", "Parquet"),
        (b"\x80\x04\x95\x10", "pickle"),
        (b"\xd0\xcf\x11\xe0", "Excel"),
    ] {
        assert_refused("", bytes, "the file is", name);
    }
}

#[test]
fn a_file_whose_sizes_change_is_refused() {
    let array = |body| file("array real general", body).into_bytes();
    let bytes = |shape, data: &[u8]| npy(1, "'|u1'", "False", shape, data);
    for (before, after) in [
        (b"1,2\n".to_vec(), b"1,2,3\n4,5,6\n".to_vec()),
        (b"1\n2\n".to_vec(), b"1\n".to_vec()),
        (array("1 1\n1\n"), array("2 1\n1\n2\n")),
        (bytes("(1,)", &[1]), bytes("(2,)", &[1, 2])),
    ] {
        let saved = save("", &before);
        let file = MatrixFile::open(saved.path()).unwrap();
        std::fs::write(saved.path(), after).unwrap();
        assert!(dense(&file).unwrap_err().to_string().contains("changed"));
    }
}

#[test]
#[cfg(unix)]
fn a_pipe_is_read_repeatedly_from_several_threads() {
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    let text = file("array real general", "90000 1\n") + &"7\n".repeat(90_000);
    let feeder = std::thread::spawn(move || writer.write_all(text.as_bytes()).unwrap());
    let file = MatrixFile::open(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(dense(&file).unwrap() == vec![[Complex::from(7.0)]; 90_000]));
        }
    });
    feeder.join().unwrap();
    let endless = MatrixFile::open(Path::new("/dev/zero")).unwrap_err();
    assert!(endless.to_string().contains("bytes long"));
}

#[test]
fn the_name_chooses_what_is_written() {
    for (name, start) in [
        ("/dev/stdout", &b"%%MatrixMarket matrix array real general\n1 2\n1.5e0\n"[..]),
        ("a.b.MM", b"%%MatrixMarket"),
        ("a.npy", b"\x93NUMPY\x01\0v\0{'descr': '<f8', 'fortran_order': False, 'shape': (1, 2)"),
        ("a.CSV", b"1.5,1.5\n"),
        ("a.tsv", b"1.5\t1.5\n"),
        ("a.csv.GZ", b"\x1f\x8b"),
    ] {
        let format = OutputFormat::of_name(name.as_ref()).unwrap();
        let mut out = Vec::new();
        format.write(1, 2, false, false, &|_, _| 1.5.into(), &mut out).unwrap();
        assert!(out.starts_with(start), "{name}");
        let full = format.write(1, 2, false, false, &|_, _| 1.5.into(), &mut &mut [0; 4][..]);
        assert!(full.is_err(), "{name}");
    }
    assert!(
        OutputFormat::of_name(Path::new("a.txt.gz"))
            .unwrap_err()
            .to_string()
            .contains(".npy, .csv")
    );
}

#[test]
fn what_is_written_reads_back_exactly() {
    let parts = [[0.0, 1.0], [0.1 + 0.2, f64::MAX], [f64::MIN_POSITIVE, -1.0 / 3.0], [7.0, 5e-324]];
    for name in ["a.mtx", "a.npy", "a.csv", "a.tsv", "a.mtx.gz", "a.npy.gz", "a.csv.gz"] {
        for (cols, complex) in [(1, false), (2, false), (1, true), (2, true)] {
            let entry = |i: usize, j: usize| {
                Complex::new(parts[i][j], if complex { -parts[3 - i][1 - j] } else { 0.0 })
            };
            let format = OutputFormat::of_name(name.as_ref()).unwrap();
            let mut out = Vec::new();
            format.write(4, cols, complex, true, &entry, &mut out).unwrap();
            let file = open(&out);
            let rows: Rows<_> = (0..4).map(|i| (0..cols).map(|j| entry(i, j)).collect()).collect();
            assert_eq!(dense(&file).unwrap(), rows, "{name}");
            assert_eq!(file.is_complex(), complex);
            assert_eq!(file.is_vector(), cols == 1 && name.contains("npy"));
        }
    }
}
