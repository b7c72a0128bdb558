//! Trees against plain vectors, and what they share.

use abaca_scalar::{DType, Scalar, f16};
use abaca_storage::{Buffer, Geometry, History, Piece, Tree, TypedTree};
use fastrand::Rng;

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|x| x.to_bits()).collect()
}

/// Where each dense piece starts in the tree and in memory, and its length in bytes.
fn pages(tree: &Tree) -> Vec<(usize, *const u8, usize)> {
    let dense = |(range, piece): (std::ops::Range<usize>, Piece<'_>)| match piece {
        Piece::Dense(bytes) => Some((range.start, bytes.as_ptr(), bytes.len())),
        Piece::Uniform(_) => None,
    };
    tree.pieces().filter_map(dense).collect()
}

#[test]
fn every_version_stays_what_a_vector_would_be() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let value = |rng: &mut Rng| rng.choice([0.0, -0.0, -0.0, 1.0, -1.0, 0.1]).unwrap();
        let len = rng.usize(1..5000);
        let dense: Vec<f32> = (0..len + 3).map(|_| value(rng)).collect();
        let borrowed =
            Tree::borrow(DType::F32, Buffer::from_slice(&dense).unwrap().into(), 2..len + 2).unwrap();
        let mut versions = vec![(borrowed, dense[2..len + 2].to_vec())];
        versions.extend([0.0, -0.0, 2.0].map(|fill| (Tree::filled(fill, len).unwrap(), vec![fill; len])));
        for _ in 0..25 {
            let number = rng.usize(..versions.len());
            let (mut tree, mut model) = if rng.u8(..4) == 0 && number > 3 {
                versions.remove(number)
            } else {
                versions[number].clone()
            };
            if rng.bool() {
                let (other, addends) = &versions[rng.usize(..versions.len())];
                tree = tree.add(other).unwrap();
                model.iter_mut().zip(addends).for_each(|(sum, x)| *sum += x);
            } else {
                let start = rng.usize(..len);
                let end = if rng.bool() { start + 1 } else { rng.usize(start..=len) };
                model[start..end].fill_with(|| value(rng));
                tree.write(start, bytemuck::cast_slice(&model[start..end])).unwrap();
            }
            versions.push((tree, model));
        }
        for (tree, model) in &versions {
            assert_eq!(bits(&tree.to_vec().unwrap()), bits(model));
            let (start, index) = (rng.usize(..=len), rng.usize(..len));
            let mut part = vec![0f32; rng.usize(..=len - start)];
            tree.read(start, bytemuck::cast_slice_mut(&mut part)).unwrap();
            assert_eq!(bits(&part), bits(&model[start..][..part.len()]));
            assert_eq!(tree.get(index).unwrap(), model[index].into());
        }
    }
}

#[test]
fn a_write_after_a_snapshot_copies_one_page() {
    let snapshot = Tree::from_vec(vec![1f32; 10_000_000]);
    let (_, start, bytes) = pages(&snapshot)[0];
    let mut tree = snapshot.clone();
    tree.set(5_000_000, 2f32).unwrap();
    let copied = |tree: &Tree| {
        pages(tree)
            .into_iter()
            .filter(|page| !(start..start.wrapping_add(bytes)).contains(&page.1))
            .collect::<Vec<_>>()
    };
    let first = copied(&tree);
    assert!(matches!(first[..], [(4_999_168, _, 4096)]));
    tree.set(5_000_001, 3f32).unwrap();
    assert_eq!(copied(&tree), first, "a page that nothing shares is written in place");
}

#[test]
fn sparse_sums_share_the_pages_that_one_side_has() {
    let lookup = |index| {
        let mut tree = Tree::filled(0f32, isize::MAX as usize / 8).unwrap();
        tree.set(index, 1f32).map(|()| tree).unwrap()
    };
    let (a, b) = (lookup(5), lookup(1 << 27));
    let sum = a.add(&b).unwrap();
    assert_eq!(pages(&sum), [pages(&a), pages(&b)].concat());
    let twice = sum.add(&a).unwrap();
    assert_eq!(twice.get(5), Ok(2f32.into()));
    assert_eq!(pages(&twice.add(&b).unwrap())[0], pages(&twice)[0]);
}

#[test]
fn every_type_adds_as_its_arrays_do() {
    for dtype in DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool) {
        let number = |value| Scalar::from_i64(dtype, value);
        let mut tree = Tree::filled(number(3), 9000).unwrap();
        tree.set(8999, number(-1)).unwrap();
        let sum = tree.add(&Tree::filled(number(2), 9000).unwrap()).unwrap();
        assert_eq!([0, 8998, 8999].map(|index| sum.get(index).unwrap()), [5, 5, 1].map(number));
        if dtype.is_float() {
            let zeros = Tree::filled(number(0), 9000).unwrap();
            let mut tree = zeros.clone();
            tree.set(7, Scalar::from_f64(dtype, -0.0)).unwrap();
            assert_eq!(tree.add(&zeros).unwrap().get(7), Ok(number(0)));
        }
    }
}

#[test]
fn a_build_stores_no_uniform_subtree() {
    let tree =
        Tree::from_fn(100_001, |index| f16::from_f32(if index == 50_000 { 1.0 } else { 2.0 })).unwrap();
    assert_eq!(pages(&tree).len(), 1);
    assert_eq!(Tree::from_fn(100_001, |_| 7u8).unwrap().pieces().count(), 1);
    assert!(Tree::from_fn(0, |_| 7u8).unwrap().is_empty() && !tree.is_empty());
}

#[test]
fn accesses_that_do_not_fit_are_refused() {
    let mut tree = Tree::filled(0f32, 10).unwrap();
    assert_eq!(
        tree.get(10).unwrap_err().to_string(),
        "1 elements from index 10 are out of range for a length of 10"
    );
    assert!(tree.write(usize::MAX, &[0; 8]).is_err() && tree.write(0, &[0; 3]).is_err());
    assert_eq!(tree.set(0, 1u32).unwrap_err().to_string(), "expected f32 elements, but found u32");
    assert!(tree.to_vec::<u32>().is_err());
    assert!(
        tree.add(&Tree::filled(0f32, 11).unwrap()).is_err()
            && tree.add(&Tree::filled(0u32, 10).unwrap()).is_err()
    );
    assert!(Tree::borrow(DType::F32, Buffer::zeroed(8).unwrap().into(), 1..3).is_err());
    assert!(Tree::filled(0f64, usize::MAX / 4).is_err());
    assert!(Tree::with_geometry(0f64, Geometry::new(usize::MAX / 4, 1).unwrap()).is_err());
    assert!(History::new(0u8, 3).unwrap().write(3, 1).is_err());
}

#[test]
fn a_typed_tree_and_its_snapshots_behave_as_vectors_do() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let len = rng.usize(..200);
        let paged = Tree::with_geometry(1.0f32, Geometry::new(len, 1 << rng.u32(..5)).unwrap()).unwrap();
        let mut versions: Vec<(TypedTree<f32>, _)> =
            vec![(paged.try_into().unwrap(), vec![1.0; len]), (vec![1.0; len].into(), vec![1.0; len])];
        for _ in 0..if len > 0 { 40 } else { 0 } {
            let (version, index) = (rng.usize(..versions.len()), rng.usize(..len));
            if rng.u8(..4) == 0 {
                versions.push(versions[version].clone());
            }
            let value = rng.choice([1.0, 1.0, 1.0, 0.0, -0.0, 2.5, f32::NAN]).unwrap();
            versions[version].0.set(index, value).unwrap();
            versions[version].1[index] = value;
            for ((a, left), (b, right)) in versions.iter().zip(versions.iter().cycle().skip(version)) {
                assert_eq!(a == b, left == right, "{seed}");
            }
        }
        for (tree, vector) in &mut versions {
            assert_eq!(bits(&(0..=len).map_while(|index| tree.get(index)).collect::<Vec<_>>()), bits(vector));
            let mut rest = tree.iter();
            let mut seen: Vec<_> = rest.by_ref().take(len / 3).collect();
            assert_eq!(rest.len(), len - len / 3);
            rest.for_each(|x| seen.push(x));
            assert_eq!(bits(&seen), bits(vector));
            // Adding zeros shares subtrees only where the writes left no -0.0.
            let zeros = Tree::with_geometry(0.0f32, tree.as_untyped().geometry()).unwrap();
            let sums = tree.as_untyped().add(&zeros).unwrap().to_vec::<f32>().unwrap();
            assert!(sums.iter().all(|x| x.to_bits() != (-0.0f32).to_bits()));
            assert!(tree.set(len, 0.0).is_err());
        }
    }
}

#[test]
fn typed_trees_know_their_type_and_length() {
    let huge = TypedTree::filled(7u8, 1 << 40).unwrap();
    assert!(huge == huge.clone() && huge != TypedTree::filled(7, 1 << 39).unwrap());
    assert!(TypedTree::<i8>::try_from(Tree::from(huge)).unwrap_err().to_string().contains("expected i8"));
    assert_eq!(format!("{:?}", TypedTree::from_fn(3, |i| i == 1).unwrap()), "[false, true, false]");
}

#[test]
fn a_history_of_runs_leaves_its_start_to_snapshots() {
    let start = Tree::from_vec(vec![1u16, 2, 3, 4]);
    let mut history = History::after(start.clone());
    history.write_run(1, bytemuck::cast_slice(&[7u16, 8])).unwrap();
    history.write_run(2, bytemuck::cast_slice(&[9u16])).unwrap();
    assert!(history.write_run(3, &[0; 4]).is_err() && history.write_run(0, &[0; 3]).is_err());
    assert_eq!(history.into_tree().unwrap().to_vec::<u16>().unwrap(), [1, 7, 9, 4]);
    assert_eq!(start.to_vec::<u16>().unwrap(), [1, 2, 3, 4]);
}
