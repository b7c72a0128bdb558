//! Builds a vector out of any 32-bit words of others.

use smallvec::SmallVec;

use super::vector::{Operands, Vex};
use crate::machine::ir::{Class, Machine, Reg};
use crate::machine::isa::{self, Basic};

/// The words of an AVX2 vector.
type Words = [Option<(Reg, u8)>; 8];

/// A source for each word that matters.
type Picks = [Option<u8>; 8];

fn is_long<T>(words: &[Option<T>; 8]) -> bool {
    words[4..].iter().any(Option::is_some)
}

fn mask<T>(words: &[Option<T>; 8]) -> u8 {
    (0..8).map(|word| u8::from(words[word].is_some()) << word).sum()
}

/// The immediate of a shuffle that picks each of four items by two bits.
fn selectors(picks: impl Iterator<Item = Option<u8>>) -> u8 {
    picks.zip(0..4).map(|(pick, item)| (pick.unwrap_or(item) % 4) << (2 * item)).sum()
}

pub fn shuffle(machine: &mut Machine, words: Words) -> Reg {
    let mut sources = SmallVec::<[(Reg, Picks); 8]>::new();
    for (word, &(reg, from)) in
        words.iter().enumerate().filter_map(|(word, source)| Some((word, source.as_ref()?)))
    {
        let known = sources.iter().position(|source| source.0 == reg).unwrap_or(sources.len());
        sources.extend((known == sources.len()).then_some((reg, [None; 8])));
        sources[known].1[word] = Some(from);
    }
    let moves =
        |picks: &Picks| picks.iter().zip(0..).any(|(pick, word)| pick.is_some_and(|from| from != word));
    let is_low = |picks: &Picks| picks.iter().flatten().all(|&from| from < 4);
    let (long, moving) = (is_long(&words), sources.iter().filter(|source| moves(&source.1)).count());
    if long && moving > 1 && sources.iter().all(|source| is_low(&source.1)) {
        return by_halves(machine, words);
    }
    if let [(first, low), (second, high)] = sources[..]
        && mask(&low) < 4
        && mask(&high) & !12 == 0
        && is_low(&low)
        && is_low(&high)
        && moving > 0
    {
        let vshufps =
            Vex::new(1, 0, 0xc6, 16).with(selectors(words.iter().map(|word| word.map(|word| word.1))));
        return vshufps.add(machine, &[first, second]);
    }
    // Sources whose words come from different places are blended first, and then moved as one.
    let mut merged = SmallVec::<[(Reg, Picks); 8]>::new();
    let origins = |picks: &Picks| picks.iter().flatten().fold(0u8, |origins, from| origins | 1 << from);
    for (reg, picks) in sources {
        match merged
            .iter_mut()
            .find(|old| moves(&old.1) && moves(&picks) && origins(&old.1) & origins(&picks) == 0)
        {
            Some(old) => {
                old.0 = blend(machine, old.0, reg, origins(&picks), origins(&old.1) | origins(&picks) >= 16);
                old.1 = std::array::from_fn(|word| old.1[word].or(picks[word]));
            }
            None => merged.push((reg, picks)),
        }
    }
    let mut result = permute(machine, merged[0].0, merged[0].1);
    for &(reg, picks) in &merged[1..] {
        let word = mask(&picks).trailing_zeros() as u8;
        result = match picks[usize::from(word)] {
            Some(from @ 0..4)
                if !long
                    && mask(&picks) == 1 << word
                    && from != word
                    && machine[reg].class == Class::Vector(16) =>
            {
                // From memory `vinsertps` would read one word, whichever its immediate names.
                Vex::new(3, 1, 0x21, 16)
                    .with(from << 6 | word << 4)
                    .on(Operands::Registers)
                    .add(machine, &[result, reg])
            }
            _ => {
                let moved = permute(machine, reg, picks);
                blend(machine, result, moved, mask(&picks), long)
            }
        };
    }
    result
}

fn by_halves(machine: &mut Machine, words: Words) -> Reg {
    let half = |first: usize| std::array::from_fn(|word| if word < 4 { words[first + word] } else { None });
    let high = shuffle(machine, half(4));
    let low = if words[..4].iter().any(Option::is_some) { shuffle(machine, half(0)) } else { high };
    machine.lanes(8, 4).basic(Basic::Join, &[low, high])
}

fn blend(machine: &mut Machine, first: Reg, second: Reg, words_of_second: u8, long: bool) -> Reg {
    Vex::new(3, 1, 0x0c, 16 << u8::from(long)).with(words_of_second).add(machine, &[first, second]) // vblendps
}

/// Moves the words of one register.
fn permute(machine: &mut Machine, reg: Reg, picks: Picks) -> Reg {
    let all = |fits: &dyn Fn(u8, u8) -> bool| {
        picks.iter().zip(0..).all(|(pick, to)| pick.is_none_or(|from| fits(from, to)))
    };
    let long = is_long(&picks);
    let in_half: [_; 4] = std::array::from_fn(|word| picks[word].or(picks[word + 4]).map(|from| from % 4));
    let pairs: [_; 4] =
        std::array::from_fn(|pair| picks[2 * pair].or(picks[2 * pair + 1]).map(|from| from / 2));
    let is_in_pairs = all(&|from, to| from % 2 == to % 2 && Some(from / 2) == pairs[usize::from(to / 2)]);
    let stays_in_half = all(&|from, to| from / 4 == to / 4);
    let vex = if all(&|from, to| from == to) {
        return reg;
    } else if !long && all(&|from, _| from >= 4) {
        let upper = machine.lanes(8, 4).basic(Basic::Skip(16), &[reg]);
        return permute(machine, upper, picks.map(|pick| pick.map(|from| from - 4)));
    } else if stays_in_half && all(&|from, to| Some(from % 4) == in_half[usize::from(to % 4)]) {
        Vex::new(3, 1, 0x04, 16 << u8::from(long)).with(selectors(in_half.into_iter())) // vpermilps
    } else if stays_in_half && is_in_pairs {
        Vex::new(3, 1, 0x05, 32).with((0..4).map(|pair| (pairs[pair].unwrap_or(0) % 2) << pair).sum()) // vpermilpd
    } else if all(&|from, _| from < 4) && all(&|from, to| Some(from) == in_half[usize::from(to % 4)]) {
        // Copying the lower half up is quicker than any shuffle across the halves.
        let low = permute(machine, reg, std::array::from_fn(|word| in_half.get(word).copied().flatten()));
        return machine.lanes(8, 4).basic(Basic::Join, &[low, low]);
    } else if is_in_pairs {
        Vex::new(3, 1, 0x01, 32).wide(true).with(selectors(pairs.into_iter())).taking(5) // vpermpd
    } else {
        let indices = machine.constant(|word| picks[word].unwrap_or(0).into());
        return Vex::new(2, 1, 0x16, 32).taking(6).add(machine, &[indices, reg]); // vpermps
    };
    vex.add(machine, &[reg])
}

/// With AVX-512, one instruction takes any words of one register or of two, and each further one those of one more.
pub fn permute_widest(machine: &mut Machine, words: isa::Words) -> Reg {
    let mut sources = SmallVec::<[Reg; 4]>::new();
    for (reg, _) in words.into_iter().flatten() {
        sources.extend((!sources.contains(&reg)).then_some(reg));
    }
    let (mut result, mut places) =
        (sources[0], words.map(|word| word.map_or(0, |(_, from)| u32::from(from))));
    let evex = |opcode| Vex { is_evex: true, ..Vex::new(2, 1, opcode, 64) }.taking(4);
    if sources.len() == 1 && words.iter().zip(0..).any(|(word, to)| word.is_some_and(|(_, from)| from != to))
    {
        let indices = machine.constant(|word| places[word]);
        return evex(0x16).add(machine, &[indices, result]); // vpermps
    }
    for &source in &sources[1..] {
        let own =
            |word: usize| words[word].filter(|pick| pick.0 == source).map(|pick| 16 + u32::from(pick.1));
        let indices = machine.constant(|word| own(word).unwrap_or(places[word]));
        result = evex(0x7f).on(Operands::Updating).add(machine, &[result, indices, source]); // vpermt2ps
        places = std::array::from_fn(|word| word as u32);
    }
    result
}
