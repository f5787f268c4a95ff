//! The lexer, and seeded damage to whole configs.

#[path = "lexer_properties.rs"]
mod properties;

use std::fs;

use fastrand::Rng;
use turnpike_import::{Lexer, Token};

use crate::{import, try_import};

fn words(text: &str) -> Vec<String> {
    Lexer::new(text)
        .filter_map(|(_, token)| if let Ok(Token::Word(word)) = token { Some(word) } else { None })
        .collect()
}

#[test]
fn words_end_where_they_do_in_nginx() {
    assert_eq!(words(r#"a#b c}d ${e}f "g;h" 'i"j' k"l"#), ["a#b", "c}d", "${e}f", "g;h", "i\"j", "k\"l"]);
    assert_eq!(words(r#"\.php$ "a\"b" c\\d e\;f "\t""#), [r"\.php$", "a\"b", r"c\d", r"e\;f", "\t"]);
    assert_eq!(words("if ($a = \"b\"){ # c\n}"), ["if", "($a", "=", "b", ")"]);
}

#[test]
fn the_properties_hold_on_random_text() {
    let pieces = ["a", "é", " ", "\n", "\r", "\t", ";", "{", "}", "#", "\"", "'", "\\", "$", ")", "n", "\u{feff}"];
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        properties::check(&(0..rng.usize(..16)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>());
    }
}

#[test]
fn a_config_with_words_swapped_gives_an_error_or_a_config_that_loads() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/peers/import/configs");
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let texts: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap().replace("include ", "# ")).collect();
    let seeds = std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut imported = 0;
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let mut words: Vec<_> = texts[rng.usize(..texts.len())].split(' ').filter(|word| !word.is_empty()).collect();
        for _ in 0..4 {
            let (to, from) = (rng.usize(..words.len()), rng.usize(..words.len()));
            let others = words.iter().cycle().skip(from).find(|other| other.ends_with(";\n") && !other.contains('}'));
            words[to] = others.filter(|_| words[to].ends_with(";\n")).unwrap_or(&words[to]);
        }
        if try_import(&words.join(" ")).is_ok() {
            import(&words.join(" "));
            imported += 1;
        }
    }
    assert!(imported > seeds / 2);
}
