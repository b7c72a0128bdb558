//! The grammar of a printed jaxpr, and of an exported file's text.
//! The tree borrows the text, so each part knows where it is.

use abaca_program::{Error, MAX_DEPTH};
use winnow::Parser;
use winnow::ascii::multispace0;
use winnow::combinator::{delimited, opt, preceded};
use winnow::error::EmptyError;
use winnow::stream::Offset;
use winnow::token::{take_till, take_while};

use crate::parameters::Python;
use crate::{Fault, MAX_SIZE};

type Parsed<'t, T> = Result<T, Fault<'t>>;

/// Any number of `argument "name"`, `constant name:type` and `let name = { … } in`, then the main jaxpr.
pub(crate) struct File<'t> {
    pub names: Vec<&'t str>,
    pub stored: Vec<Word<'t>>,
    pub shared: Vec<(&'t str, Lambda<'t>)>,
    pub main: Lambda<'t>,
}

/// `{ lambda constants; inputs. let equations in (outputs) }`
pub(crate) struct Lambda<'t> {
    pub start: &'t str,
    pub constants: Vec<Word<'t>>,
    pub inputs: Vec<Word<'t>>,
    pub equations: Vec<Statement<'t>>,
    pub outputs: Vec<Word<'t>>,
}

/// `results = primitive[parameters] operands`
pub(crate) struct Statement<'t> {
    pub results: Vec<Word<'t>>,
    pub primitive: &'t str,
    pub parameters: Vec<(&'t str, Parameter<'t>)>,
    pub operands: Vec<Word<'t>>,
}

impl<'t> Statement<'t> {
    /// A parameter that is a string.
    pub fn string(&self, key: &str) -> Option<&'t str> {
        self.parameters.iter().find_map(|parameter| match *parameter {
            (name, Parameter::Text(text)) if name == key => Some(Python(text).string()),
            _ => None,
        })
    }
}

/// A variable, which has a type where it is bound, or a literal, which always has one.
#[derive(Clone, Copy)]
pub(crate) struct Word<'t> {
    pub text: &'t str,
    pub ty: Option<&'t str>,
}

pub(crate) enum Parameter<'t> {
    /// Python's text for a value, or the name of a shared jaxpr.
    Text(&'t str),
    Lambda(Box<Lambda<'t>>),
    Branches(Vec<Parameter<'t>>),
}

pub(crate) fn parse(text: &str) -> Parsed<'_, File<'_>> {
    let mut input = Input { text, rest: text.trim_start_matches('\u{feff}'), depth: 0, statements: 0 };
    let (mut names, mut stored, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    while input.eat("argument") {
        names.push(input.token(delimited('"', take_till(0.., ['"', '\n']), '"'), "a name in quotes")?);
    }
    while input.eat("constant") {
        stored.push(input.token(binder, "a name and a type")?);
    }
    while input.eat("let") {
        let name = input.token(take_till(1.., ['=', '\n']), "a name")?.trim_end();
        input.expect("=")?;
        shared.push((name, input.lambda()?));
        input.expect("in")?;
    }
    let main = input.lambda()?;
    if input.rest.trim_start().is_empty() {
        Ok(File { names, stored, shared, main })
    } else {
        Err(input.expected("the end of the text"))
    }
}

struct Input<'t> {
    text: &'t str,
    rest: &'t str,
    depth: usize,
    statements: usize,
}

fn name<'t>(input: &mut &'t str) -> Result<&'t str, EmptyError> {
    take_while(1.., |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-')).parse_next(input)
}

/// `f32[2,3]`
fn ty<'t>(input: &mut &'t str) -> Result<&'t str, EmptyError> {
    (take_till(1.., |c: char| c == '[' || c.is_whitespace()), '[', take_till(0.., [']', '\n']), ']')
        .take()
        .parse_next(input)
}

fn binder<'t>(input: &mut &'t str) -> Result<Word<'t>, EmptyError> {
    (name, ':', ty).map(|(text, _, ty)| Word { text, ty: Some(ty) }).parse_next(input)
}

fn word<'t>(input: &mut &'t str) -> Result<Word<'t>, EmptyError> {
    let elided = ('[', take_till(0.., [':', '\n'])).take();
    let plain = take_while(1.., |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '+' | '.'));
    let complex =
        ('(', take_while(1.., |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '+' | '.')), ')')
            .take();
    (winnow::combinator::alt((plain, elided, complex)), opt(preceded(':', ty)))
        .map(|(text, ty)| Word { text, ty })
        .parse_next(input)
}

/// `key=`
fn key<'t>(input: &mut &'t str) -> Result<&'t str, EmptyError> {
    (name, '=').map(|(key, _)| key).parse_next(input)
}

/// Python's text for one value: up to a bracket that it did not open, or a separator outside brackets
/// and double quotes.
pub(crate) fn value_text(text: &str, ends_at: impl Fn(&str) -> bool) -> &str {
    let (mut depth, mut is_quoted) = (0usize, false);
    let end = text.char_indices().find(|&(at, c)| {
        match c {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth > 0 => depth -= 1,
            ')' | ']' | '}' => return true,
            _ => return depth == 0 && ends_at(&text[at..]),
        }
        false
    });
    text[..end.map_or(text.len(), |(at, _)| at)].trim_end()
}

impl<'t> Input<'t> {
    /// Takes what `parser` matches after any space, or takes nothing.
    fn try_token<T>(&mut self, parser: impl Parser<&'t str, T, EmptyError>) -> Option<T> {
        opt(preceded(multispace0, parser)).parse_next(&mut self.rest).ok().flatten()
    }

    fn token<T>(&mut self, parser: impl Parser<&'t str, T, EmptyError>, what: &str) -> Parsed<'t, T> {
        self.try_token(parser).ok_or_else(|| self.expected(what))
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        self.try_token(symbol).is_some()
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<'t, &'t str> {
        self.try_token(symbol).ok_or_else(|| self.expected(&format!("`{symbol}`")))
    }

    fn expected(&self, what: &str) -> Fault<'t> {
        let rest = self.rest.trim_start();
        let found = &rest[..rest.chars().next().map_or(0, char::len_utf8)];
        let shown = if found.is_empty() {
            "the end of the text".to_owned()
        } else {
            format!("`{}`", found.escape_debug())
        };
        Fault::new(found, format_args!("expected {what}, found {shown}"))
    }

    fn binders(&mut self) -> Vec<Word<'t>> {
        std::iter::from_fn(|| self.try_token(binder)).collect()
    }

    fn lambda(&mut self) -> Parsed<'t, Lambda<'t>> {
        let start = self.expect("{")?;
        if self.depth > MAX_DEPTH {
            return Err(Fault::new(start, Error::TooDeep));
        }
        self.depth += 1;
        self.expect("lambda")?;
        let constants = self.binders();
        self.expect(";")?;
        let inputs = self.binders();
        self.expect(".")?;
        self.expect("let")?;
        let (mut equations, mut outputs) = (Vec::new(), Vec::new());
        while self.try_token(("in", multispace0, '(')).is_none() {
            self.statements += 1;
            if self.statements > MAX_SIZE {
                return Err(Fault::too_long(start));
            }
            equations.push(self.statement()?);
            self.eat(";");
        }
        while !self.eat(")") {
            outputs.push(self.token(word, "an output or `)`")?);
            self.eat(",");
        }
        self.expect("}")?;
        self.depth -= 1;
        Ok(Lambda { start, constants, inputs, equations, outputs })
    }

    fn statement(&mut self) -> Parsed<'t, Statement<'t>> {
        let results = self.binders();
        if !results.is_empty() {
            self.expect("=")?;
        }
        let primitive =
            self.token(name, if results.is_empty() { "an equation or `in (`" } else { "a primitive" })?;
        let mut parameters = Vec::new();
        if self.rest.starts_with('[') && self.eat("[") {
            while !self.eat("]") {
                let key = self.token(key, "a parameter or `]`")?;
                parameters.push((key, self.parameter(key)?));
            }
        }
        let first = results.first().map_or(primitive, |result| result.text);
        Ok(Statement {
            results,
            primitive,
            parameters,
            operands: std::iter::from_fn(|| self.operand(first)).collect(),
        })
    }

    /// The next word, unless it begins something else. `first` begins the current equation.
    fn operand(&mut self, first: &'t str) -> Option<Word<'t>> {
        let before = self.rest;
        let word = self.try_token(word)?;
        let is_operand = match (word.text, word.ty) {
            ("in", None) => !self.rest.trim_start().starts_with('('),
            (_, None) => !self.rest.starts_with('['),
            // A long program names variables so too. Only the layout tells them from the literals.
            ("inf" | "nan" | "infj" | "nanj", _) => {
                self.indent(word.text).is_none_or(|indent| self.indent(first).is_some_and(|own| indent > own))
            }
            (text, _) => {
                matches!(text, "True" | "False")
                    || !text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            }
        };
        if !is_operand {
            self.rest = before;
        }
        is_operand.then_some(word)
    }

    /// How far a part of the text is indented, if it begins a line.
    fn indent(&self, part: &'t str) -> Option<usize> {
        let before = &self.text[..part.offset_from(&self.text)];
        let line_start = before.trim_end_matches([' ', '\t']);
        line_start.ends_with('\n').then_some(before.len() - line_start.len())
    }

    fn parameter(&mut self, name: &str) -> Parsed<'t, Parameter<'t>> {
        if name == "branches" && self.eat("(") {
            let mut branches = Vec::new();
            while !self.eat(")") {
                let shared =
                    self.try_token(take_till(1.., |c: char| c.is_whitespace() || matches!(c, '{' | ')')));
                branches.push(shared.map_or_else(
                    || Ok(Parameter::Lambda(self.lambda()?.into())),
                    |name| Ok(Parameter::Text(name)),
                )?);
            }
            return Ok(Parameter::Branches(branches));
        }
        if self.rest.starts_with("{ lambda") {
            return Ok(Parameter::Lambda(self.lambda()?.into()));
        }
        let text = value_text(self.rest, |rest| {
            rest.strip_prefix([' ', '\t', '\n']).is_some_and(|mut next| key(&mut next).is_ok())
        });
        self.rest = &self.rest[text.len()..];
        Ok(Parameter::Text(text))
    }
}
