//! The simulated disk keeps the promises of `millrace_disk`, and no others.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_disk::{BLOCK, Disk, FileDisk, Op, Outcome, path};
use millrace_sim::{Fault, Random, SimDisk, Traffic, run, seeds};
use rand::{RngExt, SeedableRng};

fn write(file: &str, position: usize, byte: u8, len: usize) -> Op {
    Op::write(path(file), position as u64, vec![byte; len])
}

fn perform(disk: &SimDisk, ops: Vec<Op>) {
    run(disk.handle().run(ops)).unwrap();
}

/// A disk on which the file `a` safely holds `len` ones.
fn holding_ones(len: usize) -> SimDisk {
    let disk = SimDisk::new(0);
    perform(&disk, vec![write("a", 0, 1, len), Op::Sync(path("a")), Op::SyncDir(path(""))]);
    disk
}

fn content(disk: &SimDisk) -> Vec<u8> {
    disk.content(Path::new("a")).unwrap()
}

/// All that `look` sees over many power cuts.
fn fates<T: Ord>(disk: &SimDisk, look: impl Fn(&SimDisk) -> T) -> BTreeSet<T> {
    (0..1000).map(|seed| look(&disk.now().power_cut(seed))).collect()
}

/// The byte that fills `bytes`, unless they are garbage.
fn filling(bytes: &[u8]) -> Option<u8> {
    Some(bytes[0]).filter(|first| *first != 0 && bytes.iter().all(|byte| byte == first))
}

fn names(disk: &SimDisk) -> String {
    disk.files().keys().map(|file| file.to_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn what_was_synced_survives_every_power_cut() {
    assert_eq!(fates(&holding_ones(5000), content), [vec![1; 5000]].into());
}

#[test]
fn unsynced_blocks_are_old_new_or_garbage_each_by_itself() {
    let disk = holding_ones(3 * BLOCK);
    perform(&disk, vec![write("a", 0, 2, 2 * BLOCK)]);
    let blocks = fates(&disk, |disk| content(disk).chunks(BLOCK).map(filling).collect::<Vec<_>>());
    let each = [Some(1), Some(2), None];
    let all = each.iter().flat_map(|first| each.map(|second| vec![*first, second, Some(1)]));
    assert_eq!(blocks, all.collect());
}

#[test]
fn a_write_endangers_the_bytes_that_share_its_block() {
    let disk = holding_ones(100);
    perform(&disk, vec![write("a", 100, 2, 100)]);
    assert_eq!(fates(&disk, |disk| filling(&content(disk)[..100])), [Some(1), None].into());
}

#[test]
fn an_unsynced_length_is_old_new_or_between() {
    let disk = holding_ones(100);
    perform(&disk, vec![write("a", 100, 2, 3)]);
    assert_eq!(fates(&disk, |disk| content(disk).len()), (100..=103).collect());
}

#[test]
fn an_unsynced_truncation_may_be_undone_but_spares_what_it_kept() {
    let disk = holding_ones(100);
    perform(&disk, vec![Op::Truncate { file: path("a"), len: 10 }]);
    let seen = fates(&disk, |disk| (content(disk).len(), filling(&content(disk)[..10])));
    assert_eq!(seen, [(10, Some(1)), (100, Some(1))].into());
}

#[test]
fn unsynced_names_are_lost_or_kept_each_by_itself() {
    let disk = holding_ones(1);
    let rename = Op::Rename { from: path("a"), to: path("b") };
    perform(&disk, vec![rename, write("c", 0, 1, 1), Op::Sync(path("c"))]);
    assert_eq!(fates(&disk, names), ["a", "a c", "b", "b c"].map(String::from).into());
    perform(&disk, vec![Op::SyncDir(path("")), Op::Remove(path("b"))]);
    assert_eq!(fates(&disk, names), ["b c", "c"].map(String::from).into());
}

#[test]
fn a_directory_whose_name_is_not_synced_takes_its_files_with_it() {
    let disk = SimDisk::new(0);
    perform(&disk, vec![Op::CreateDir(path("d")), write("d/a", 0, 1, 1), Op::SyncDir(path("d"))]);
    assert_eq!(fates(&disk, names), ["", "d/a"].map(String::from).into());
}

#[test]
fn a_kill_loses_nothing_and_syncs_nothing() {
    let disk = holding_ones(BLOCK);
    perform(&disk, vec![write("a", 0, 2, BLOCK)]);
    let disk = disk.now().kill(1);
    assert_eq!(filling(&content(&disk)), Some(2));
    assert!(fates(&disk, |disk| filling(&content(disk))).contains(&Some(1)));
}

#[test]
fn moments_lie_between_the_operations_of_a_list_and_inside_a_write() {
    let disk = SimDisk::new(0);
    disk.record();
    perform(&disk, vec![write("a", 0, 1, 100 * BLOCK), Op::Remove(path("a"))]);
    let seen = disk.moments().into_iter().map(|moment| (moment.step, moment.kill(0).used_bytes()));
    let seen: Vec<_> = seen.map(|(step, used)| (step, used as usize / BLOCK)).collect();
    assert!(matches!(seen[..], [(0, 0), (0, 1..100), (1, 100), (2, 0)]), "{seen:?}");
}

#[test]
fn a_sync_after_a_failed_one_does_not_save_what_the_cache_shows() {
    let on_the_platter = |seed| {
        let disk = holding_ones(BLOCK).now().kill(seed);
        disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Fail));
        run(disk.handle().run(vec![write("a", 0, 2, BLOCK), Op::Sync(path("a"))])).unwrap_err();
        disk.inject(|_| None);
        perform(&disk, vec![Op::Sync(path("a"))]);
        assert_eq!(filling(&content(&disk)), Some(2));
        filling(&content(&disk.now().power_cut(0)))
    };
    assert_eq!(
        (0..50).map(on_the_platter).collect::<BTreeSet<_>>(),
        [None, Some(1), Some(2)].into()
    );
}

#[test]
fn a_failed_write_ends_its_list() {
    let disk = SimDisk::new(0);
    disk.inject(|op| matches!(op, Op::Write { .. }).then_some(Fault::Fail));
    let error = run(disk.handle().run(vec![write("a", 0, 1, 9), Op::CreateDir(path("d"))]));
    assert_eq!(error.unwrap_err().to_string(), "cannot write /sim/a: simulated I/O error");
    assert_eq!(disk.step(), 1);
}

#[test]
fn a_stalled_list_is_overtaken_and_goes_on_when_nobody_waits_for_it() {
    let disk = SimDisk::new(0);
    let minute = Duration::from_secs(60);
    disk.inject(move |op| (op.describe().1 == path("a")).then_some(Fault::Stall(minute)));
    run(async {
        drop(disk.submit(vec![write("a", 0, 1, 1)]));
        disk.submit(vec![write("b", 0, 1, 1)]).await.unwrap();
        assert_eq!(names(&disk), "b");
        tokio::time::sleep(2 * minute).await;
    });
    assert_eq!(names(&disk), "a b");
}

#[test]
fn the_seed_decides_how_lists_interleave() {
    let trace = |seed| {
        let disk = SimDisk::new(seed);
        let list = |file| disk.submit((0..9).map(|at| write(file, at, 1, 1)).collect());
        run(async { tokio::try_join!(list("a"), list("b")) }).unwrap();
        disk.trace()
    };
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}

#[test]
fn a_full_disk_takes_what_fits_and_still_overwrites() {
    let disk = holding_ones(BLOCK);
    disk.crowd_to(BLOCK as u64);
    let grow = || run(disk.handle().run(vec![write("a", BLOCK, 2, 2 * BLOCK)]));
    assert!(grow().unwrap_err().is_full());
    assert_eq!(content(&disk).len(), 2 * BLOCK);
    perform(&disk, vec![write("a", 0, 3, 2 * BLOCK)]);
    disk.evict_tenant();
    grow().unwrap();
}

#[test]
fn a_flipped_bit_stays_flipped() {
    let disk = holding_ones(2);
    disk.flip_bit(Path::new("a"), 1, 2);
    assert_eq!(fates(&disk, content), [vec![1, 5]].into());
    assert_eq!(run(disk.handle().read(&path("a"), 1, 9)).unwrap(), [5][..]);
    assert_eq!(disk.traffic(), Traffic { read_bytes: 1, written_bytes: 2 });
}

fn any_op(random: &mut Random) -> Op {
    let mut any_file = || path(["a", "b", "d/a", "d/b"][random.random_range(0..4)]);
    let (file, to) = (any_file(), any_file());
    let (position, len) = (random.random_range(0..10_000), random.random_range(0..10_000));
    match random.random_range(0..13) {
        0 => Op::CreateDir(path("d")),
        1 => Op::List(path("d")),
        2 => Op::Remove(path("d")),
        3 => Op::SyncDir(path("d")),
        4 => Op::Remove(file),
        5 => Op::Rename { from: file, to },
        6 => Op::Allocate { file, len: position + 1 },
        7 => Op::Truncate { file, len: position },
        8 => Op::Sync(file),
        9 | 10 => Op::write(file, position, vec![random.random(); len]),
        _ => Op::Read { file, position, len },
    }
}

#[test]
fn without_faults_it_answers_as_the_real_disk_does() {
    let answers = |disk: Arc<dyn Disk>, seed| {
        let mut random = Random::seed_from_u64(seed);
        let mut answer = || {
            let mut outcome = run(async { disk.submit(vec![any_op(&mut random)]).await });
            // Only the real disk has a file to give.
            if let Ok([Outcome::Read(excerpt)]) = outcome.as_deref_mut() {
                excerpt.file = None;
            }
            format!("{:?}", outcome.map_err(|error| error.source.kind()))
        };
        (0..200).map(|_| answer()).collect::<Vec<_>>()
    };
    for seed in seeds(2) {
        let root = tempfile::tempdir().unwrap();
        let real = Arc::new(FileDisk::open(root.path()).unwrap());
        assert!(answers(real, seed) == answers(SimDisk::new(seed).handle(), seed), "seed {seed}");
    }
}
