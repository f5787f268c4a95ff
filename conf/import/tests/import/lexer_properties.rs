//! What must hold for the lexer on any input. The fuzz target `nginx_config` checks this too.

use turnpike_import::{Lexer, Token};

/// Checks that lines only count upwards, that neither a byte-order mark nor CRLF matters, and that the tokens survive
/// being written out and read again.
pub fn check(text: &str) {
    let lex = |text: &str| Lexer::new(text).collect::<Vec<_>>();
    let tokens = lex(text);
    assert!(tokens.is_sorted_by_key(|token| token.0));
    assert!(tokens.iter().all(|token| token.0 <= text.matches('\n').count() + 1));
    assert!(tokens.iter().rev().skip(1).all(|token| token.1.is_ok()), "the lexer went on after an error");
    // A backslash escapes only the CR of a line's end, in nginx too.
    if !text.contains(['\r', '\u{feff}']) && !text.contains("\\\n") {
        assert_eq!(lex(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), tokens);
    }

    let tokens: Vec<_> = tokens.into_iter().filter_map(|token| token.1.ok()).collect();
    let write = |token: &Token| match token {
        Token::Word(word) => format!("\"{}\" ", word.replace('\\', r"\\").replace('"', "\\\"").replace('\r', r"\r")),
        Token::End => ";".into(),
        Token::Open => "{".into(),
        Token::Close => "}".into(),
        Token::Comment(text) => format!("#{text}\n"),
    };
    let again = lex(&tokens.iter().map(write).collect::<String>());
    assert_eq!(again.into_iter().map(|token| token.1.unwrap()).collect::<Vec<_>>(), tokens);
}
