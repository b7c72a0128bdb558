//! The laws of the balanced tree. They are tested, not proved: on every small case, and on seeded
//! larger ones, against a plain vector.

use abaca_scalar::{DType, Scalar};
use abaca_storage::{Geometry, History, Tree, Turn};
use fastrand::Rng;

fn small_geometries() -> impl Iterator<Item = Geometry> {
    (0..70).flat_map(|len| [1, 2, 4, 16].map(|page| Geometry::new(len, page).unwrap()))
}

/// **Depth.** The tree is the shallowest whose capacity holds its elements.
#[test]
fn a_tree_is_as_shallow_as_it_can_be() {
    for geometry in small_geometries() {
        let least = (0..).find(|depth| geometry.page_len() << depth >= geometry.len()).unwrap();
        assert_eq!((geometry.depth(), geometry.capacity()), (least, geometry.page_len() << least));
    }
    assert_eq!([0, 1].map(|len| Geometry::new(len, 4).unwrap().is_empty()), [true, false]);
    assert_eq!([(5, 0), (5, 3), (usize::MAX, 1)].map(|(len, page)| Geometry::new(len, page)), [None; 3]);
}

/// **Routes.** A route's offset is its index, and each turn keeps the half that holds the index.
#[test]
fn a_routes_offset_is_its_index() {
    let small =
        small_geometries().flat_map(|geometry| (0..geometry.capacity()).map(move |index| (geometry, index)));
    let seeded = (0..2000).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let geometry = Geometry::new(rng.usize(..) >> rng.u32(1..usize::BITS), 1 << rng.u32(..13)).unwrap();
        (geometry, rng.usize(..geometry.capacity()))
    });
    for (geometry, index) in small.chain(seeded) {
        let route = geometry.route(index).unwrap();
        assert_eq!(geometry.offset(route), Some(index));
        let page = route.turns().fold(0..geometry.capacity(), |range, turn| {
            let middle = range.start + range.len() / 2;
            if turn == Turn::Left { range.start..middle } else { middle..range.end }
        });
        assert_eq!((page.len(), page.start + route.slot()), (geometry.page_len(), index));
        assert_eq!(geometry.route(geometry.capacity()), None);
    }
    let route = Geometry::new(16, 8).unwrap().route(4).unwrap();
    assert_eq!(
        [(32, 8), (8, 4)].map(|(len, page)| Geometry::new(len, page).unwrap().offset(route)),
        [None; 2]
    );
}

/// Every history of up to four writes to five elements, and seeded longer ones. Values tell writes apart.
fn histories() -> impl Iterator<Item = (History<f32>, Geometry)> {
    let small = (0..=4).flat_map(|count| {
        (0..5usize.pow(count)).map(move |code| (5, 2, (0..count).map(|i| code / 5usize.pow(i) % 5).collect()))
    });
    let seeded = (0..200).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let len = rng.usize(1..300);
        (len, 1 << rng.u32(..6), (0..rng.usize(..60)).map(|_| rng.usize(..len)).collect::<Vec<_>>())
    });
    small.chain(seeded).map(|(len, page, indices)| {
        let geometry = Geometry::new(len, page).unwrap();
        let mut history = History::with_geometry(-1.0, geometry);
        indices.iter().zip(1u8..).for_each(|(&index, value)| history.write(index, value.into()).unwrap());
        (history, geometry)
    })
}

/// **Replay.** Reading a replayed history gives the latest write, or the fill if there was none. That
/// holds for each prefix of the history too.
#[test]
fn a_replay_reads_the_latest_write() {
    for (history, geometry) in histories() {
        let writes = history.writes();
        for (tree, count) in
            [(history.replay(), writes.len()), (history.replay_first(writes.len() / 2), writes.len() / 2)]
        {
            let latest =
                |index| writes[..count].iter().rfind(|write| write.0 == index).map_or(-1.0, |write| write.1);
            assert_eq!(
                tree.unwrap().to_vec::<f32>().unwrap(),
                (0..geometry.len()).map(latest).collect::<Vec<_>>()
            );
        }
    }
}

/// **Padding.** Whatever the fill and the writes, each position past the last element reads `+0.0`.
#[test]
fn padding_stays_positive_zero() {
    for (history, geometry) in histories() {
        let mut tree = history.replay().unwrap();
        assert!(tree.set(geometry.len(), 1f32).is_err());
        for tree in [tree.add(&tree).unwrap(), tree] {
            for index in 0..geometry.capacity() {
                let value = tree.follow(geometry.route(index).unwrap()).unwrap();
                assert_eq!(value == Scalar::zero(DType::F32), index >= geometry.len());
            }
        }
    }
}

/// **Splits.** A parallel build gives the same elements and pieces at whatever depth it is split.
#[test]
fn a_build_does_not_depend_on_its_split() {
    let element = |index: usize| if index % 23 < 9 { index as u16 } else { 7 };
    for geometry in small_geometries() {
        let whole = Tree::build(geometry, 0, element).unwrap();
        assert_eq!(whole.to_vec::<u16>().unwrap(), (0..geometry.len()).map(element).collect::<Vec<_>>());
        for split in 1..=geometry.depth() + 1 {
            assert!(Tree::build(geometry, split, element).unwrap().pieces().eq(whole.pieces()));
        }
    }
}
