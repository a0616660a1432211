//! From text to one SELECT, within limits.

use std::ops::ControlFlow;

use sqlparser::ast::{ObjectName, Query, Spanned, Statement, TableFactor, Visit, Visitor};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, Tokenizer};

use super::error::{Checked, fault};

pub const MAX_SQL_BYTES: usize = 256 << 10;
/// The parser builds `a + b + c …` without recursion, but every walk of the tree recurses. This bounds its depth.
const MAX_TOKENS: usize = 20_000;
pub const MAX_NESTING: usize = 200;

pub fn parse(sql: &str) -> Checked<Query> {
    let too_long = |what: String| {
        fault(Span::empty(), format!("the SQL is longer than {what}"))
            .hint("Split it into queries that read each other.")
    };
    if sql.len() > MAX_SQL_BYTES {
        return Err(too_long(format!("{} KB", MAX_SQL_BYTES >> 10)));
    }
    let dialect = GenericDialect {};
    let mut tokens = Tokenizer::new(&dialect, sql)
        .tokenize_with_location()
        .map_err(|error| fault(error.location.span_to(error.location), format!("syntax error: {}", error.message)))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.len() > MAX_TOKENS {
        return Err(too_long(format!("{MAX_TOKENS} words and signs")));
    }
    let (Some(first), Some(last)) = (tokens.first().cloned(), tokens.last().map(|token| token.span)) else {
        return Err(fault(Span::empty(), "the SQL is empty").hint("Write one SELECT."));
    };
    let not_a_select =
        |span| fault(span, "a query must be one SELECT").hint("Queries only read. Start with SELECT or WITH.");
    let begins_well = ["select", "with", "values", "("].contains(&first.token.to_string().to_lowercase().as_str());
    if !begins_well {
        return Err(not_a_select(first.span));
    }
    let mut parser = Parser::new(&dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let statement = parser.parse_statement().map_err(|error| syntax(&error, last))?;
    let mut ended = false;
    while parser.consume_token(&Token::SemiColon) {
        ended = true;
    }
    match (statement, parser.peek_token()) {
        (Statement::Query(query), next) if next.token == Token::EOF => Ok(*query),
        (Statement::Query(_), next) if ended => Err(not_a_select(next.span)),
        (Statement::Query(_), next) => {
            Err(fault(next.span, format!("syntax error: did not expect {} here", next.token)))
        }
        _ => Err(not_a_select(first.span)),
    }
}

/// The parser gives the place of an error only as the end of its message.
fn syntax(error: &ParserError, last: Span) -> Box<super::error::Fault> {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
        return too_deep(Span::empty());
    };
    let (message, place) = text.rsplit_once(" at Line: ").unwrap_or((text, ""));
    let at = place
        .split_once(", Column: ")
        .and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
    fault(
        at.map_or(last, |at| at.span_to(at)),
        format!("syntax error: {}", message.replacen("Expected:", "expected", 1)),
    )
}

pub fn too_deep(span: Span) -> Box<super::error::Fault> {
    fault(span, format!("the SQL nests more than {MAX_NESTING} levels deep"))
        .hint("Use IN for a long chain of ORs, or split it into queries that read each other.")
}

/// A name in lower case, without quotes.
pub fn name_of(name: &ObjectName) -> String {
    let parts = name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), |ident| ident.value.clone()));
    parts.collect::<Vec<_>>().join(".").to_lowercase()
}

/// The tables that a query names, leaving out its own WITH tables.
pub fn tables(query: &Query) -> Vec<(String, Span)> {
    let mut finder = TableFinder::default();
    let _ = query.visit(&mut finder);
    finder.found
}

#[derive(Default)]
struct TableFinder {
    /// For each open query: its WITH names, and how many of them are in sight so far.
    scopes: Vec<(Vec<String>, usize)>,
    found: Vec<(String, Span)>,
}

impl Visitor for TableFinder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push((tables.map(|table| table.alias.name.value.to_lowercase()).collect(), recursive.into()));
        ControlFlow::Continue(())
    }

    /// A query's WITH tables are the first queries inside it, so each that ends brings one more into sight.
    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some((_, in_sight)) = self.scopes.last_mut() {
            *in_sight += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: None, .. } = factor {
            let lower = name_of(name);
            if !self.scopes.iter().any(|(names, in_sight)| names.iter().take(*in_sight).any(|own| *own == lower)) {
                self.found.push((lower, name.span()));
            }
        }
        ControlFlow::Continue(())
    }
}
