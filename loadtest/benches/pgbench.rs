use strait_loadtest::race::{backlog, broker, latency};
use strait_loadtest::{costs, cutover, fanout, faults, load, many_tables, scale};

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); _] = [
        ("pgbench", backlog::run_pgbench),
        ("sysbench", backlog::run_sysbench),
        ("wide", backlog::run_wide),
        ("spread", backlog::run_spread),
        ("huge", backlog::run_huge),
        ("latency", latency::run),
        ("debezium", backlog::run_debezium),
        ("variants", backlog::run_variants),
        ("encrypted", backlog::run_encrypted),
        ("idle", latency::run_idle),
        ("fanout", fanout::run),
        ("load", load::run),
        ("resync", load::run_resync),
        ("cutover", cutover::run),
        ("sinks", scale::run_sinks),
        ("tables", scale::run_tables),
        ("many_tables", many_tables::run),
        ("costs", costs::run),
        ("failover", scale::run_failover),
        ("faults", faults::run),
        ("topics", backlog::run_topics),
        ("topic_faults", faults::topics::run),
        ("standalone", faults::run_standalone),
    ];
    for choice in &chosen {
        assert!(
            benchmarks.iter().any(|(name, _)| name == choice),
            "there is no benchmark {choice}; loadtest/run lists them"
        );
    }
    let _broker = broker::Guard;
    for (_, run) in
        benchmarks.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|choice| choice == name))
    {
        run();
        println!();
    }
}
