//! The web page, its API, and who may use them.

use crate::{NOTES, assert_caught_up, managed, world};
use std::os::unix::fs::MetadataExt;
use strait_test_support::{Browser, Engine, Process, ask, assert_has, assert_lacks, eventually, root};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const ESCAPE: &str = "\u{e00c}";

#[track_caller]
fn assert_fits(browser: &Browser, name: &str) {
    for (width, height, kind) in [(390, 2400, "phone"), (1280, 1500, "desktop")] {
        browser.resize(width, height);
        browser.await_text("#lag-chart path.line", "");
        browser.keep_screenshot(&format!("{name}-{kind}"));
        assert_eq!(browser.value_of("document.documentElement.scrollWidth"), width);
    }
}

#[test]
fn the_page_shows_a_pipeline_that_flows_fails_and_is_started_again() {
    let world = world(&std::fs::read_to_string(root().join("deploy/shop/schema.sql")).unwrap());
    world.source.script(&format!("{NOTES} CREATE TABLE \"{MARKUP}\" (id text PRIMARY KEY);"));
    let (target, group) = managed(&world, "", "REPERROR (1403, DISCARD)");
    let traffic = root().join("deploy/shop/traffic.sql").display().to_string();
    let writes = world.source.pgbench(&["-n", "-R", "50", "-T", "3600", "-f", &traffic]);
    let browser = Browser::start();
    let url = world.manager_url();
    browser.open(&format!("{url}/#token={}", world.token()));
    browser.await_text("#verdict", "All data is flowing");
    assert_eq!(browser.value_of("location.hash"), "");
    browser.await_text("#topology [data-group=ext][data-state=running]", "ext");
    browser.await_text("#rate-chart path.line", "");
    browser.await_text("#tables tr[data-table]", MARKUP);
    assert_fits(&browser, "flowing");

    world.run(&["verify", &group, "--tables", "notes"]).expect_status(0);
    browser.await_text("#verify", "not known for every table");
    world.source.run("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)");
    browser.await_text("#verdict", "not cover every table");
    world.source.run("DROP TABLE scratch");

    target.run("DELETE FROM notes WHERE id = 1");
    world.source.run(&format!("UPDATE notes SET body = '{MARKUP}' WHERE id = 1"));
    browser.await_text("#discards", "public.notes");
    browser.await_text("#verdict", "1 group has discarded changes");
    world.run(&["verify", &group, "--tables", "notes"]).expect_status(1);
    browser.await_text("#verify", "public.notes");

    let insert = format!("INSERT INTO \"{MARKUP}\" VALUES ('{MARKUP}')");
    [&target, &world.source].into_iter().for_each(|side| drop(side.run(&insert)));
    browser.await_text("#verdict", "1 group has failed");
    assert_has(&browser.text("#problems").unwrap(), &[MARKUP, "SKIPTRANSACTION"]);
    browser.await_text(&format!("#topology [data-group={group}][data-state=failed]"), "");
    assert_fits(&browser, "failing");
    assert_eq!(browser.value_of("document.images.length"), 0);

    target.run(&format!("DELETE FROM \"{MARKUP}\"; INSERT INTO notes VALUES (1, '{MARKUP}')"));
    browser.click("#start");
    browser.await_text(&format!("#topology [data-group={group}][data-state=running]"), "");
    browser.await_text("#verdict", "1 group differs from its source");
    assert_eq!(browser.text("#outcome").unwrap_or_default(), "");
    writes.kill();
    world.source.await_true(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()",
    );
    assert_caught_up(&world, &group, &target);
    world.run(&["verify", &group]).expect_status(0);
    browser.await_text("#verdict", "All data is flowing");
    browser.click("#stop");
    browser.type_into("#cancel", ESCAPE);
    browser.click("#stop");
    browser.click("#confirm-stop");
    browser.await_text("#verdict", "1 group is stopped");
    let elsewhere =
        "performance.getEntriesByType('resource').filter((r) => !r.name.startsWith(location.origin)).length";
    assert_eq!((browser.value_of(elsewhere), browser.errors()), (0.into(), vec![]));

    world.kill_managed("MGR");
    browser.await_text("#verdict", "The server cannot be reached");
}

#[test]
fn an_operator_skips_replays_loads_and_compares_on_the_page() {
    let world = world(NOTES);
    let (target, group) = managed(&world, "", "");
    let browser = Browser::start();
    browser.open(&format!("{}/#token={}", world.manager_url(), world.token()));
    browser.resize(1280, 1500);
    browser.click(&format!("#topology [data-group={group}]"));
    let confirm = |button: &str, deed: &str, question: &str| {
        browser.click(button);
        browser.await_text("#outcome", question);
        browser.keep_screenshot(&format!("ask-{deed}"));
        browser.click(&format!("#confirm-{deed}"));
    };
    target.run("INSERT INTO notes SELECT n, 'in the way' FROM generate_series(3, 122) n");
    world.source.run("INSERT INTO notes SELECT n, 'new' FROM generate_series(3, 122) n");
    browser.await_text("#verdict", "1 group has failed");
    browser.click("#skip");
    browser.click("#cancel");
    assert_eq!(world.status(&group)["state"], "failed");
    confirm("#skip", "skip", "Move the whole transaction");
    browser.await_text("#discards", "120 waiting");
    browser.click(r#"#discards [data-from="100"]"#);
    browser.await_text("#discards", "101 to 120");
    browser.keep_screenshot("discards");

    confirm("#compare", "verify", "Compare every table");
    browser.await_text("#verify", "public.notes");
    browser.await_text("#outcome", "has ended");
    browser.keep_screenshot("compared");
    target.run("DELETE FROM notes WHERE id > 2");
    confirm("#replay", "replay", "Apply the discards");
    browser.await_text("#outcome", "The replay");
    browser.await_text("#discards", "None waits");
    assert_caught_up(&world, &group, &target);

    target.run("UPDATE notes SET body = 'drifted'");
    confirm("#tables [data-deed]", "load", "public.notes");
    browser.await_text("#outcome", "loaded 122 rows");
    assert_caught_up(&world, &group, &target);
    confirm("#compare", "verify", "Compare every table");
    browser.await_text("#verdict", "All data is flowing");
    assert_fits(&browser, "mended");
    assert_eq!(browser.errors(), Vec::<serde_json::Value>::new());
}

/// Has the page get the server's groups as a script leaves them, for states that a real sink is in too briefly.
fn rewrite_groups(browser: &Browser, script: &str) {
    browser.value_of(&format!(
        "void (window.ownFetch ??= fetch.bind(window), window.fetch = async (path, options) => {{
           const response = await ownFetch(path, options);
           if (path !== 'api/groups') return response;
           const answer = await response.json(), sink = answer.groups.find((g) => g.kind === 'sink');
           {script};
           return Response.json(answer);
         }})"
    ));
}

#[test]
fn the_page_shows_loads_parked_tables_and_a_group_that_has_gone() {
    let keyed = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);");
    let world = world(&["first", "second"].map(keyed).concat());
    let (target, group) = managed(&world, "", "REPERROR (DEFAULT, PARK)");
    let browser = Browser::start();
    browser.open(&format!("{}/#token={}", world.manager_url(), world.token()));
    browser.resize(390, 700);
    browser.click(&format!("#topology [data-group={group}]"));
    let top = "document.getElementById('details').getBoundingClientRect().top";
    eventually("the group is in view", || browser.value_of(&format!("Math.abs({top}) < 350")) == true);
    browser.resize(1280, 1500);

    target.run("DELETE FROM first; DELETE FROM second");
    world.source.script("DELETE FROM first; DELETE FROM second;");
    browser.await_text("#problems", "public.first");
    browser.await_text("#problems", "public.second");
    assert_eq!(browser.value_of("document.querySelectorAll('#problems .remedy').length"), 2);
    browser.keep_screenshot("parked");

    let load = "{table: 'public.first', rows: 7000, estimated_rows: 1, rows_per_second: 3500, seconds_left: 0}";
    let tables = "for (const t of sink.tables) Object.assign(t, {state: 'loading', detail: null, error: null})";
    rewrite_groups(
        &browser,
        &format!("Object.assign(sink, {{state: 'loading', error: null, loads: [{load}]}}); {tables}"),
    );
    browser.await_text("#tables", "7,000 rows · 3,500/s");
    browser.await_text("#topology", "3,500 rows/s");
    browser.keep_screenshot("loading");
    browser.type_into("#filter", "waiting");
    browser.await_text("#table-count", "1 of 2");
    browser.await_text("#tables", "public.second");

    rewrite_groups(&browser, "answer.groups = answer.groups.filter((g) => g !== sink)");
    browser.await_text("#gone", "not here");
    assert_eq!(browser.text("#stop"), None);
}

#[test]
fn the_page_names_kafka_when_it_is_down_and_makes_up_no_counts() {
    let world = world(NOTES);
    world.capture_file("TABLE S.*;");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut manager = world.start(&["manager", "--kafka", &silent.local_addr().unwrap().to_string()]);
    let url = manager.word_after("The web page is at ");
    let browser = Browser::start();
    browser.open(&format!("{url}/#token={}", world.token()));
    browser.await_text("#verdict", "Kafka cannot be read");
    browser.await_text("#tables", "Not known.");
    browser.await_text("#group dl", "Changes\n–");
    browser.keep_screenshot("outage");
}

#[test]
fn replicate_serves_the_page_to_those_with_its_token() {
    const TOKEN: &str = "0123456789abcdef-token";
    let world = world(NOTES);
    let target = world.target(Engine::MySql);
    let mut strait = Process::start(world.replicate_command(&[&target]).env("STRAIT_TOKEN", TOKEN), None);
    let url = strait.word_after("the web page is at ");
    let bearer = format!("Bearer {TOKEN}");
    let status = |path: &str, headers: &[(&str, &str)]| ask("GET", &format!("{url}{path}"), headers).status;
    for path in ["/api/groups", "/api/history", "/metrics"] {
        let given = [&[][..], &[("authorization", "Bearer wrong")], &[("authorization", &bearer)]];
        assert_eq!(given.map(|headers| status(path, headers)), [401, 401, 200], "{path}");
    }
    let browser = Browser::start();
    browser.open(&url);
    browser.await_text("#verdict", "This server needs a token");
    browser.type_into("#token", TOKEN);
    browser.click("#token-submit");
    browser.await_text("#verdict", "All data is flowing");
    assert_eq!(["/healthz", "/readyz"].map(|path| status(path, &[])), [200; 2]);

    browser.click("#stop");
    browser.click("#confirm-stop");
    browser.await_text("#verdict", "1 group is stopped");
    assert_eq!(["/healthz", "/readyz"].map(|path| status(path, &[])), [200, 503]);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    browser.click("#start");
    assert_caught_up(&world, &world.name, &target);
    assert!(!strait.stop().all.contains(TOKEN));
}

#[test]
fn other_sites_and_other_addresses_are_refused() {
    let world = world("");
    world.write("dirprm/broken.prm", "REPLICAT broken\nNONSENSE\n");
    world.run(&["manager", "--listen", "0.0.0.0:0"]).expect(2, &["needs a token", "STRAIT_TOKEN"]);
    Process::start(world.command(&["manager"]).env("STRAIT_TOKEN", "short"), None).finish().expect(2, &["too weak"]);
    let mut manager = world.start(&["manager"]);
    let url = manager.word_after("The web page is at ");
    let foreign = [("host", "strait.example"), ("origin", "http://strait.example"), ("sec-fetch-site", "cross-site")];
    for (method, path) in [("GET", "/api/groups"), ("GET", "/metrics"), ("POST", "/api/groups/broken/start")] {
        assert_eq!(foreign.map(|header| ask(method, &format!("{url}{path}"), &[header]).status), [403; 3], "{path}");
    }
    let bearer = format!("Bearer {}", world.token());
    let unknown = |method, path: &str| ask(method, &format!("{url}{path}"), &[]).status;
    assert_eq!([unknown("POST", "/api/groups/broken/stop"), unknown("GET", "/api/groups")], [401; 2]);
    assert_eq!([unknown("GET", "/metrics"), unknown("GET", "/healthz")], [200; 2]);
    assert_eq!(world.home().join("dirpcs/token").metadata().unwrap().mode() & 0o777, 0o600);
    for (method, path, status) in [
        ("POST", "/control/refresh", 403),
        ("GET", "/api/groups/broken/start", 405),
        ("POST", "/api/groups/..%2Fx/start", 404),
        ("POST", "/api/groups/broken/stop", 409),
    ] {
        assert_eq!(
            ask(method, &format!("{url}{path}"), &[("origin", &url), ("authorization", &bearer)]).status,
            status,
            "{path}"
        );
    }
    assert_has(
        &ask("GET", &format!("{url}/api/groups"), &[("authorization", &bearer)]).body,
        &["NONSENSE", "broken.prm"],
    );
    assert_lacks(&manager.stop().all, &[&world.token()]);

    let mut registry = world.start(&["registry", "--listen", "127.0.0.1:0"]);
    let subjects = format!("{}/subjects", registry.word_after("the registry is at "));
    assert_eq!([ask("GET", &subjects, &[]).status, ask("GET", &subjects, &foreign[..1]).status], [200, 403]);
}
