//! Builds a vector out of any 32-bit words of others.

use smallvec::SmallVec;

use super::machine::{Class, Kind, Machine, Reg, Vex};

/// For each word of the result, a register and one of its words, or nothing if any will do.
pub type Words = [Option<(Reg, u8)>; 8];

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

impl Machine {
    pub fn shuffle(&mut self, words: Words) -> Reg {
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
            return self.by_halves(words);
        }
        if let [(first, low), (second, high)] = sources[..]
            && mask(&low) < 4
            && mask(&high) & !12 == 0
            && is_low(&low)
            && is_low(&high)
            && moving > 0
        {
            let vshufps =
                Vex::new(1, 0, 0xc6, false).with(selectors(words.iter().map(|word| word.map(|word| word.1))));
            return self.vector(vshufps, &[first, second]);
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
                    old.0 = self.blend(old.0, reg, origins(&picks), origins(&old.1) | origins(&picks) >= 16);
                    old.1 = std::array::from_fn(|word| old.1[word].or(picks[word]));
                }
                None => merged.push((reg, picks)),
            }
        }
        let mut result = self.permute(merged[0].0, merged[0].1);
        for &(reg, picks) in &merged[1..] {
            let word = mask(&picks).trailing_zeros() as u8;
            result = match picks[usize::from(word)] {
                Some(from @ 0..4)
                    if !long
                        && mask(&picks) == 1 << word
                        && from != word
                        && self[reg].class == Class::Half =>
                {
                    self.pure(
                        Kind::Vector(VINSERTPS.with(from << 6 | word << 4)),
                        &[result, reg],
                        Class::Half,
                    )
                }
                _ => {
                    let moved = self.permute(reg, picks);
                    self.blend(result, moved, mask(&picks), long)
                }
            };
        }
        result
    }

    fn by_halves(&mut self, words: Words) -> Reg {
        let half =
            |first: usize| std::array::from_fn(|word| if word < 4 { words[first + word] } else { None });
        let high = self.shuffle(half(4));
        let low = if words[..4].iter().any(Option::is_some) { self.shuffle(half(0)) } else { high };
        self.vector(Vex::new(3, 1, 0x18, true).with(1).taking(2), &[low, high]) // vinsertf128
    }

    fn blend(&mut self, first: Reg, second: Reg, words_of_second: u8, long: bool) -> Reg {
        self.vector(Vex::new(3, 1, 0x0c, long).with(words_of_second), &[first, second]) // vblendps
    }

    /// Moves the words of one register.
    fn permute(&mut self, reg: Reg, picks: Picks) -> Reg {
        let all = |fits: &dyn Fn(u8, u8) -> bool| {
            picks.iter().zip(0..).all(|(pick, to)| pick.is_none_or(|from| fits(from, to)))
        };
        let long = is_long(&picks);
        let in_half: [_; 4] =
            std::array::from_fn(|word| picks[word].or(picks[word + 4]).map(|from| from % 4));
        let pairs: [_; 4] =
            std::array::from_fn(|pair| picks[2 * pair].or(picks[2 * pair + 1]).map(|from| from / 2));
        let is_in_pairs = all(&|from, to| from % 2 == to % 2 && Some(from / 2) == pairs[usize::from(to / 2)]);
        let stays_in_half = all(&|from, to| from / 4 == to / 4);
        let vex = if all(&|from, to| from == to) {
            return reg;
        } else if !long && all(&|from, _| from >= 4) {
            let upper = self.pure(Kind::UpperHalf, &[reg], Class::Half);
            return self.permute(upper, picks.map(|pick| pick.map(|from| from - 4)));
        } else if stays_in_half && all(&|from, to| Some(from % 4) == in_half[usize::from(to % 4)]) {
            Vex::new(3, 1, 0x04, long).with(selectors(in_half.into_iter())) // vpermilps
        } else if stays_in_half && is_in_pairs {
            Vex::new(3, 1, 0x05, true).with((0..4).map(|pair| (pairs[pair].unwrap_or(0) % 2) << pair).sum()) // vpermilpd
        } else if all(&|from, _| from < 4) && all(&|from, to| Some(from) == in_half[usize::from(to % 4)]) {
            // Copying the lower half up is quicker than any shuffle across the halves.
            let low = self.permute(reg, std::array::from_fn(|word| in_half.get(word).copied().flatten()));
            return self.vector(Vex::new(3, 1, 0x18, true).with(1).taking(2), &[low, low]); // vinsertf128
        } else if is_in_pairs {
            Vex::new(3, 1, 0x01, true).wide(true).with(selectors(pairs.into_iter())).taking(5) // vpermpd
        } else {
            let indices = self.constant(picks.map(|pick| pick.unwrap_or(0).into()));
            return self.vector(Vex::new(2, 1, 0x16, true).taking(6), &[indices, reg]); // vpermps
        };
        self.vector(vex, &[reg])
    }
}

/// From memory it would read one word, whichever its immediate names, so its operand must be in a register.
pub const VINSERTPS: Vex = Vex::new(3, 1, 0x21, false);
