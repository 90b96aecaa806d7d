//! The page at the scheduler's limits. It prints the figures of `docs/page.md`.

use std::time::Duration;

use super::*;

const NODES: usize = 5_000;
const BLOCK_SIZE: usize = 32;
const MEMBERS: usize = 20_000;
const JOBS: usize = 10_000;

/// The median milliseconds of eleven rounds of `action`, each with the layout that it causes.
fn median(browser: &Browser, setup: &str, action: &str) -> f64 {
    let script = format!(
        "return (async () => {{
            const get = async (route) => (await fetch(`../apis/lockstep/v1/${{route}}`)).json();
            {setup};
            const times = [];
            for (let round = 0; round < 11; round++) {{
                await new Promise(requestAnimationFrame);
                const start = performance.now();
                {action};
                document.body.offsetHeight;
                times.push(performance.now() - start);
            }}
            return times.sort((a, b) => a - b)[5];
        }})()"
    );
    browser.run(&script, json!([]))
}

#[test]
#[ignore = "it takes minutes to create 35,000 objects"]
fn it_stays_usable_at_5000_nodes() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    lab.mark_spent();
    let size = |index| BLOCK_SIZE.min(NODES - index * BLOCK_SIZE);
    let blocks = (0..NODES.div_ceil(BLOCK_SIZE)).map(|index| block(index / 16, index, size(index)));
    lab.create_concurrently(&Vec::from_iter(blocks), 32);
    lab.create(&network_topology());
    let node = |index| format!("gpu-{:02}-{}", index / BLOCK_SIZE, index % BLOCK_SIZE);
    lab.create_concurrently(&running(gang("giant", MEMBERS).gpus(1), |index| node(index / 8)), 32);
    for (gpus, first) in [(2, 2600), (4, 3100), (7, 3700), (8, 4300)] {
        let others = pods(&format!("other-{gpus}"), 400).gpus(gpus);
        lab.create_concurrently(&running(others, |index| node(first + index)), 32);
    }
    lab.create_concurrently(&pods("waiter", JOBS - 1).gpus(16), 32);
    let scheduler = lab.scheduler();
    // Their conditions take minutes more to write, but the page does not wait for those.
    wait_within(Duration::from_secs(300), "every waiting pod to have a reason", || {
        let reasons = scheduler.get("/apis/lockstep/v1/jobs").body.matches("no node fits").count();
        require(reasons == JOBS - 1, reasons)
    });

    browser.open(&scheduler.url());
    browser.wait_text("#totals", "9,999 waiting 1 started 5,000 nodes");
    let mut loads = [(); 5].map(|()| {
        browser.open("data:,");
        browser.open(&scheduler.url());
        let script = "return (async () => {
            do await new Promise(requestAnimationFrame); while (!document.querySelector('#map .node'));
            await new Promise(requestAnimationFrame);
            const answers = performance.getEntriesByType('resource').filter((it) => it.initiatorType === 'fetch');
            return [performance.now(), answers.reduce((sum, it) => sum + it.responseStart - it.requestStart, 0)];
        })()";
        browser.run::<(f64, f64)>(script, json!([]))
    });
    loads.sort_by(|a, b| a.0.total_cmp(&b.0));
    println!("{:6.0} ms  load, of which {:.0} ms are the scheduler's", loads[2].0, loads[2].1);
    assert_eq!(marked(&browser, "node").len(), NODES);
    browser.screenshot("large");

    browser.open(&format!("{}/ui/#ml/giant", scheduler.url()));
    browser.wait_text("#marks", "Placed on 2,500 nodes");
    browser.value("document.querySelector('#members').scrollTop = 1e9");
    browser.wait_text("#members .rows", "giant-19999");
    assert!(browser.texts(".row").len() < 100);
    browser.click("#enlarge");
    browser.screenshot("large-gang");

    let map = "const map = await import('./js/map.js'), [nodes, job] = [await get('nodes'), await get('jobs/ml/giant')]";
    let queue = "const queue = await import('./js/queue.js'), jobs = await get('jobs')";
    let members = "const members = await import('./js/members.js'), job = await get('jobs/ml/giant')";
    let typing = "search.value = `waiter-${round}`; search.dispatchEvent(new Event('input'))";
    for (what, setup, action) in [
        (
            "redraw the map",
            map,
            "nodes.nodes.forEach((node, at) => at % 10 || (node.usedGpus = round % 9)); map.showMap(nodes)",
        ),
        ("light up or clear the gang", map, "map.markOnMap(round % 2 ? job : undefined)"),
        ("redraw the queue", queue, "jobs.items.reverse(); queue.showQueue(jobs)"),
        ("filter the queue", "const search = document.querySelector('#search')", typing),
        ("redraw the members", members, "members.showMembers(job.members.reverse())"),
    ] {
        println!("{:6.0} ms  {what}", median(&browser, setup, action));
    }
    assert_clean(&browser, &scheduler.url(), &[]);
}
