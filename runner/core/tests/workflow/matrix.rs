//! A matrix, and the cells that it makes.

use knotless_core::workflow::{self, Parsed, Workflow};

use crate::{pairs, printed, with};

fn all(files: &[(&str, String)]) -> Vec<Parsed> {
    workflow::parse_all(
        &files.iter().map(|(name, text)| (format!("{name}.yml"), text.clone().into())).collect::<Vec<_>>(),
    )
}

fn cells(lines: &str) -> Vec<Workflow> {
    all(&[("ci", with(lines))])
        .into_iter()
        .map(|cell| cell.workflow.clone().unwrap_or_else(|| panic!("{}", printed(&cell))))
        .collect()
}

fn names(cells: &[Workflow]) -> Vec<&str> {
    cells.iter().map(|cell| cell.name.as_str()).collect()
}

fn of(count: usize) -> String {
    format!("matrix: {{ A: {:?} }}", (0..count).collect::<Vec<_>>())
}

refused! {
    sixty_five_cells_are_too_many: with(&of(65)) => 1, "65 cells, more than the limit of 64";
    a_vast_product_is_refused_without_being_made: with(&format!("matrix: {{{}}}", (0..32).map(|n| format!("A{n}: [1, 2],")).collect::<String>())) => 1, "limit of 64";
    names_have_a_limit: with(&format!("matrix: {{{}}}", (0..20_000).map(|n| format!("A{n}: 1,")).collect::<String>())) => 1, "limit of 32";
    an_axis_without_values_would_run_nothing: with("matrix: { A: [1], B: [] }") => 1, "\"B\" has no values";
    an_empty_mapping_would_run_nothing: with("matrix: {}") => 1, "matrix is empty";
    an_empty_list_would_run_nothing: with("matrix: []") => 1, "matrix is empty";
    a_name_is_a_variables: with("matrix: { python-version: [1] }") => 1, "not a variable's name";
    a_name_is_not_in_env_too: with("matrix: { A: [1] }\nenv: { A: 2 }") => 1, "in env too";
    a_name_is_no_secrets: with("matrix: [{ A: 1 }]\nsecrets: A") => 1, "in secrets too";
    two_cells_cannot_have_one_name: with("matrix: [{ A: 1 }, { B: 1 }]") => 1, "two cells would be named \"ci (1)\"";
    a_value_is_one_line: with(r#"matrix: { A: ["a\nb"] }"#) => 1, "line break";
    a_cells_name_has_a_limit: with(&format!("matrix: {{ A: {} }}", "a".repeat(200))) => 1, "limit of 200 bytes";
    an_image_has_only_the_matrixs_names: with("matrix: { A: [1] }\nimage: a:${B}") => 2, "this cell has ${A}";
    an_image_needs_the_braces: with("matrix: { A: [1] }\nimage: a:$A") => 2, "this cell has ${A}";
    a_value_cannot_make_an_image_a_flag: with("matrix: { A: [--privileged] }\nimage: ${A}") => 2, "does not begin with -";
}

#[test]
fn every_mix_is_a_cell_in_the_files_order_with_its_values_as_typed() {
    let cells = cells("matrix: { PYTHON: [3.10, 3.9], DB: [pg, sqlite] }\nenv: { A: b }");

    assert_eq!(names(&cells), ["ci (3.10, pg)", "ci (3.10, sqlite)", "ci (3.9, pg)", "ci (3.9, sqlite)"]);
    assert_eq!(pairs(&cells[1].env), [("A", "b"), ("PYTHON", "3.10"), ("DB", "sqlite")]);
}

#[test]
fn a_list_names_the_cells_outright() {
    assert_eq!(names(&cells("matrix: [{ A: 1, B: x }, { A: 2 }]")), ["ci (1, x)", "ci (2)"]);
}

#[test]
fn names_are_expanded_in_images_and_the_executor_and_nowhere_else() {
    let lines = "matrix: { V: 17, S: large }\nimage: a:${V}-${V}\nexecutor: ${S}\nenv: { E: '${V}' }\n\
                 services: { db: { image: 'postgres:${V}', env: { E: '${V}' } } }";

    let cell = cells(lines).remove(0);

    assert_eq!([cell.image.unwrap(), cell.size.unwrap()], ["a:17-17", "large"]);
    assert_eq!([&cell.services[0].image, &cell.services[0].env[0].1, &cell.env[0].1], ["postgres:17", "${V}", "${V}"]);
}

#[test]
fn without_a_matrix_an_image_stays_as_it_was_written() {
    let parsed = workflow::parse("ci.yml", with("image: a:${V}").as_bytes());

    assert!(printed(&parsed).contains("warning: image: \"a:${V}\" is taken as written"));
    assert_eq!(parsed.workflow.unwrap().image.unwrap(), "a:${V}");
}

#[test]
fn after_means_all_cells_or_the_one_error_of_a_broken_matrix() {
    let after =
        |matrix: &str| all(&[("ci", with(matrix)), ("ship", with("after: ci"))]).pop().unwrap().workflow.unwrap().after;

    assert_eq!(after(&of(2)), ["ci (0)", "ci (1)"]);
    assert_eq!(after(&of(65)), ["ci"]);
}

#[test]
fn a_file_that_has_a_cells_name_keeps_it() {
    let parsed = all(&[("ci", with(&of(2))), ("ci (1)", with(""))]);

    assert!(printed(&parsed[0]).contains("another workflow is named \"ci (1)\" too"));
    assert!(parsed[1].workflow.is_some());
}

#[test]
fn all_matrices_together_have_a_limit() {
    let parsed = all(&["a", "b", "c", "d", "e"].map(|name| (name, with(&of(64)))));

    assert_eq!(parsed.len(), 257);
    assert!(printed(&parsed[256]).contains("e.yml:1: error: matrix: all workflows together"));
}

#[test]
fn a_name_means_its_cells_unless_a_workflow_has_that_very_name() {
    let meant = |names: &[&str]| {
        let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
        names.iter().filter(|name| workflow::meant_by("ci", &names)(name)).cloned().collect::<Vec<_>>()
    };
    assert_eq!(meant(&["ci (a)", "ci (b, c)", "ci-old", "ci 2"]), ["ci (a)", "ci (b, c)"]);
    assert_eq!(meant(&["ci", "ci (old)"]), ["ci"]);
}
