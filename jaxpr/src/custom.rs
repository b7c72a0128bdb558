//! The custom derivative rules of JAX's own functions, which the text leaves out.

use std::f64::consts::TAU;
use std::sync::Arc;

use abaca_program::formula::Term;
use abaca_program::{Atom, Builder, CallKind, CustomRule, Emit, Mode, Primitive, Program, Result, Type};
use abaca_scalar::Op;

/// A tangent from the operands, the results and the operands' tangents.
type Rule = for<'f> fn(&[Term<'f>], &[Term<'f>], &[Term<'f>]) -> Term<'f>;

/// Each function's name, the name of its rule, its body, and the rule. A body is spelled as by [`spell`];
/// one that varies with the element type is given by some of its operations, with spaces between them.
const KNOWN: &[(&str, &str, &str, Rule)] = &[
    ("relu", "jvp", "max(a,0)", |_, y, t| y[0].above(0.0).select(t[0], 0.0)),
    ("relu6", "jvp", "min(max(a,0),6)", |_, y, t| (y[0].above(0.0) & y[0].below(6.0)).select(t[0], 0.0)),
    (
        "logaddexp",
        "_logaddexp_jvp",
        "select(ne(sub(a,b),sub(a,b)),add(a,b),add(max(a,b),log1p(exp(neg(abs(sub(a,b)))))))",
        |x, y, t| shares(Op::Exp, x, y[0], t),
    ),
    (
        "logaddexp2",
        "_logaddexp2_jvp",
        "select(ne(sub(a,b),sub(a,b)),add(a,b),add(max(a,b),mul(1.4e0,log1p(exp2(neg(abs(sub(a,b))))))))",
        |x, y, t| shares(Op::Exp2, x, y[0], t),
    ),
    ("log1mexp", "jvp", "select(lt(a,log(2)),log(neg(expm1(neg(a)))),log1p(neg(exp(neg(a)))))", |x, _, t| {
        t[0] / x[0].map(Op::Expm1)
    }),
    ("logit", "jvp", "log(div(a,sub(1,a)))", |x, _, t| t[0] / (x[0] * (1.0 - x[0]))),
    ("xlogy", "_xlogy_jvp", "select(or(ne(a,0),ne(b,b)),mul(a,log(b)),0)", |x, _, t| {
        t[0] * x[1].map(Op::Log) + t[1] * x[0] / x[1]
    }),
    ("xlog1py", "_xlog1py_jvp", "select(or(ne(a,0),ne(b,b)),mul(a,log1p(b)),0)", |x, _, t| {
        t[0] * x[1].map(Op::Log1p) + t[1] * x[0] / (1.0 + x[1])
    }),
    ("_xlogx", "_xlogx_jvp", "xlogy(a,a)", |x, _, t| t[0] * (x[0].map(Op::Log) + 1.0)),
    // It is used only at 0, where this series gives the derivatives of sin(x) / x.
    ("_sinc_maclaurin", "_sinc_maclaurin_jvp", "add(mul(a,0),1)", |x, _, t| {
        t[0] * (x[0] * (x[0] * x[0] / 30.0 - 1.0 / 3.0))
    }),
    ("_frexp", "_frexp_jvp", "bitcast shift_right_arithmetic", |x, y, t| {
        t[0] * (-y[y.len() - 1]).map(Op::Convert(x[0].dtype())).map(Op::Exp2)
    }),
    ("log_ndtr", "_log_ndtr_jvp", "erfc log", |x, y, t| {
        t[0] * ((-0.5 * x[0] * x[0] - y[0]).map(Op::Exp) * TAU.sqrt().recip())
    }),
];

/// Each operand's share of a sum of exponentials. An infinite operand takes it all.
fn shares<'f>(exp: Op, x: &[Term<'f>], y: Term<'f>, t: &[Term<'f>]) -> Term<'f> {
    let finite = |x: Term<'f>| x.equals(f64::INFINITY).select(x.number(0.0), x);
    t[0] * (finite(x[0]) - finite(y)).map(exp) + t[1] * (finite(x[1]) - finite(y)).map(exp)
}

/// How to differentiate a call, if it is one of JAX's own.
pub(crate) fn known(name: &str, rule_name: Option<&str>, body: &Program) -> Result<Option<CallKind>> {
    let Some(&(_, _, pattern, rule)) = KNOWN.iter().find(|row| (row.0, Some(row.1)) == (name, rule_name))
    else {
        return Ok(None);
    };
    let has = |op: &str| body.equations().iter().any(|equation| equation.primitive.name() == op);
    let matches = if pattern.contains(' ') {
        pattern.split(' ').all(has)
    } else {
        spell(body).as_deref() == Some(pattern)
    };
    let arity = if pattern.contains(",b") { 2 } else { 1 };
    let (inputs, outputs) = (body.input_types(), body.output_types());
    // A rule is a map, so it needs operands that a map broadcasts as the body does.
    let rank = |ty: &Type| ty.as_array().map_or(0, |array| array.shape.rank());
    let is_aligned = |input: &Type| {
        input.is_differentiable()
            && outputs.first().is_some_and(|y| rank(input) == 0 || rank(input) == rank(y))
    };
    (matches && inputs.len() == arity && inputs.iter().all(is_aligned))
        .then(|| custom(name, body, rule))
        .transpose()
}

fn custom(name: &str, body: &Program, rule: Rule) -> Result<CallKind> {
    let (inputs, outputs) = (body.input_types(), body.output_types());
    let program = Builder::build(&[&inputs[..], &outputs, &inputs].concat(), |b, atoms| {
        let tangent = b.formula(|f| {
            let terms: Vec<_> = atoms.iter().map(|&atom| f.term(atom)).collect();
            let (x, rest) = terms.split_at(inputs.len());
            let (y, t) = rest.split_at(outputs.len());
            rule(x, y, t).atom
        })?;
        Ok(vec![b.broadcast(&tangent, &b.shape(&atoms[inputs.len()]))?])
    })?;
    Ok(CallKind::Custom(Arc::new(CustomRule {
        name: name.into(),
        mode: Mode::Forward,
        program,
        constants: 0,
    })))
}

/// A small elementwise body as one expression over `a` and `b`, whatever its shapes.
fn spell(body: &Program) -> Option<String> {
    let mut spelled = vec![String::new(); body.types().len()];
    body.inputs().iter().zip(["a", "b"]).for_each(|(input, name)| spelled[input.index()] = name.to_owned());
    let text = |spelled: &[String], atom: &Atom| match atom {
        Atom::Var(var) => spelled[var.index()].clone(),
        Atom::Literal(value) if value.to::<f64>().fract() == 0.0 => value.to::<f64>().to_string(),
        Atom::Literal(value) => format!("{:.1e}", value.to::<f64>()),
    };
    for equation in body.equations() {
        let operands =
            equation.operands.iter().map(|operand| text(&spelled, operand)).collect::<Vec<_>>().join(",");
        let expression = match &equation.primitive {
            Primitive::Broadcast(_) | Primitive::Reshape(_) => operands,
            Primitive::Map(op) => format!("{op}({operands})"),
            Primitive::Call { kind: CallKind::Custom(rule), .. } => format!("{}({operands})", rule.name),
            _ => return None,
        };
        spelled[equation.results.first()?.index()] =
            Some(expression).filter(|expression| expression.len() < 200)?;
    }
    Some(text(&spelled, body.outputs().first()?))
}

/// `log(exp(x) + exp(y))`, with its rule.
pub(crate) fn log_add_exp(b: &mut Builder, x: Atom, y: Atom) -> Result<Atom> {
    let body = Builder::build(&b.types_of(&[x, y])?, |b, inputs| {
        b.formula(|f| {
            let (x, y) = (f.term(inputs[0]), f.term(inputs[1]));
            let gap = x - y;
            vec![
                gap.is_nan()
                    .select(x + y, x.zip(Op::Max, y) + (-gap.map(Op::Abs)).map(Op::Exp).map(Op::Log1p))
                    .atom,
            ]
        })
    })?;
    let kind = custom("logaddexp", &body, |x, y, t| shares(Op::Exp, x, y[0], t))?;
    b.one(Primitive::Call { body, kind }, &[&x, &y])
}
