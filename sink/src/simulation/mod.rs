//! Seeded runs of the real coordinator, pipeline and loads, between a source and a target that are only in memory.
//!
//! Each run has workers join, crash and freeze, and connections fail, while the source commits rows and DDL. The target
//! checks every commit against the source's history. Time is simulated, so a run takes milliseconds.
//! `STRAIT_TEST_SEED` chooses the first seed, and `STRAIT_TEST_RUNS` the number of runs. With one run, each commit of the
//! source and of the target is printed. Tokio wakes the receivers of a `watch` in a random order, so a seed has a few
//! different runs, and a failure may take some tries to show again.

mod checks;
mod input;
mod source;
mod target;
mod workers;

use fastrand::Rng;
use source::Source;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use strait_params::{BusSettings, Group, Home, SinkConfig};
use target::Target;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use workers::Workers;

const SINK: &str = "REPLICAT sim
TARGETDB postgres://app@target.invalid/shop
SOURCEDB postgres://app@source.invalid/shop
EXTTRAIL sim
CREATETABLES
INITIALLOAD
GETTRUNCATES
REPERROR (20001, PARK)
MAP public.*, TARGET public.*;
";

pub static CONFIG: LazyLock<SinkConfig> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sim.prm");
    std::fs::write(&path, SINK).unwrap();
    let home = Home::open(folder.path().into(), BusSettings::default(), None).unwrap();
    let Some(Group::Sink(config)) = home.load(&path).unwrap().pop() else { panic!("that is no sink") };
    config
});

/// A run by itself tells what happens in it.
static TRACES: LazyLock<bool> = LazyLock::new(|| setting("STRAIT_TEST_RUNS", 0) == 1);

/// All that is outside the workers.
struct Scene {
    random: Rng,
    source: Source,
    target: Target,
    workers: Workers,
    /// Whether the sink is to show only states that the source had, over all its tables.
    is_consistent: bool,
    /// What has gone wrong, in the order in which it did.
    violations: Vec<String>,
}

struct World {
    scene: Mutex<Scene>,
    /// Wakes whoever waits for the stream to grow.
    published: Notify,
    /// Wakes whoever waits for a row lock.
    unlocked: Notify,
}

impl World {
    fn scene(&self) -> MutexGuard<'_, Scene> {
        self.scene.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time that a request takes. Now and then it is long, so that much can happen in the middle of anything.
    async fn latency(&self) {
        let millis = {
            let random = &mut self.scene().random;
            if random.u8(..25) == 0 { random.u64(..400) } else { random.u64(1..4) }
        };
        sleep(Duration::from_millis(millis)).await;
    }
}

/// Does one thing at random to the source, the target or the workers.
fn disturb(world: &Arc<World>, config: &SinkConfig) {
    let Scene { random, source, target, workers, .. } = &mut *world.scene();
    match random.u8(..30) {
        0..12 => source.commit(random, false),
        12..16 => source.commit(random, true),
        16 => source.rewrite_unlogged(random),
        17 => source.ask_for_load(random),
        18..21 => workers.start(world, config),
        21..23 => workers.crash(random),
        23..26 => workers.freeze(random),
        26 => target.refused = random.choice(target.table_names()).filter(|_| target.refused.is_none()),
        _ => source.heartbeat(),
    }
    world.published.notify_waiters();
}

async fn run(seed: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let config = SinkConfig { keeps_transactions: random.u8(..4) == 0, ..CONFIG.clone() };
    let scene = Scene {
        source: Source::new(&mut random),
        target: Target::new(random.bool(), *random.choice(&[0, 0, 100, 30]).unwrap()),
        workers: Workers::default(),
        is_consistent: config.keeps_transactions,
        violations: Vec::new(),
        random,
    };
    let world = Arc::new(World { scene: scene.into(), published: Notify::new(), unlocked: Notify::new() });
    world.scene().workers.start(&world, &config);
    for _ in 0..40 {
        disturb(&world, &config);
        let millis = {
            let random = &mut world.scene().random;
            let longest = *random.choice(&[5, 100, 1500]).unwrap();
            random.u64(..longest)
        };
        sleep(Duration::from_millis(millis)).await;
        let scene = &mut *world.scene();
        scene.workers.tick();
        scene.violations.first().cloned().map_or(Ok(()), Err)?;
    }
    world.scene().target.calm_down();
    world.scene().workers.start(&world, &config);
    let goal = world.scene().source.csn();
    let deadline = Instant::now() + Duration::from_secs(200);
    loop {
        sleep(Duration::from_millis(700)).await;
        let scene = &mut *world.scene();
        scene.workers.tick();
        scene.source.heartbeat();
        world.published.notify_waiters();
        match (scene.violations.first(), checks::has_caught_up(scene, goal)) {
            (Some(violation), _) => return Err(violation.clone()),
            (None, Err(lack)) if Instant::now() > deadline => return Err(format!("it never caught up: {lack}")),
            (None, Err(_)) => {}
            (None, Ok(())) => return Ok(()),
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

#[test]
fn the_target_stays_right_through_crashes_freezes_hand_overs_loads_and_ddl() {
    let first = setting("STRAIT_TEST_SEED", 0);
    let runs = setting("STRAIT_TEST_RUNS", 2000);
    let failure = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run(seed)).err().map(|violation| format!("seed {seed}: {violation}"))
    };
    let failures: Vec<_> = (first..first + runs).filter_map(failure).take(5).collect();
    assert!(failures.is_empty(), "the first runs that failed:\n{}", failures.join("\n"));
}
