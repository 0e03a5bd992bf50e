//! Reading and writing Matrix Market files.

use neardag_linalg::TiledMatrix;
use neardag_linalg::market::{self, ReadError, Reader};

fn read(bytes: &[u8]) -> Result<Vec<Vec<f64>>, ReadError> {
    let reader = Reader::new(bytes)?;
    let mut rows = vec![vec![0.0; reader.cols()]; reader.rows()];
    reader.for_each(|row, col, value| rows[row][col] += value)?;
    Ok(rows)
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
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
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
        (file("coordinate complex general", ""), 1, "\"complex\""),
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
        (file("array real symmetric", "2 3\n"), 2, "cannot be 2 x 3"),
        (file("array real general", "2 2\n1\n2\n3\n"), 5, "row 2, column 2"),
        (file("array real general", "2 2\n1 2\n3 4\n"), 3, "one value a line"),
        (file("array real general", "1 1\n1\n2\n"), 4, "more values"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{text:?}: {error}");
    }
    assert!(Reader::new(std::io::repeat(b'x')).unwrap_err().cause.contains("bytes long"));
}

#[test]
fn what_is_written_reads_back_exactly() {
    let rows = [[0.1 + 0.2, f64::MAX], [f64::MIN_POSITIVE, -1.0 / 3.0], [0.0, 5e-324]];
    let rt = neardag::Runtime::builder().workers(1).build().unwrap();
    let mut text = Vec::new();
    market::write(&TiledMatrix::from_fn(&rt, 3, 2, 2, |i, j| rows[i][j]).unwrap(), &mut text)
        .unwrap();
    assert_eq!(read(&text).unwrap(), rows);
}
