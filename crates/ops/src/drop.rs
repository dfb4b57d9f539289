//! `strait drop`: lists, asks, then removes what groups keep on the source, in their stream and on the targets.
//!
//! The slot goes before the topics, and the state topic last, so a drop that is cut short can be run again, and
//! never leaves a slot that nothing knows of.

use crate::terminal::{confirm, say};
use strait_bus::{State, Stream};
use strait_capture::Capture;
use strait_params::{Group, Home};
use strait_runtime::{Code, Error, Result};
use strait_sink::Sink;

enum Removal {
    Nothing,
    Sink { sink: Box<Sink>, is_registered: bool },
    Stream { capture: Box<Capture>, topics: Vec<String> },
}

/// A name that another target holds is freed only when that sink is dropped by itself.
async fn plan_sink(sink: Sink, is_alone: bool, list: &mut Vec<String>) -> Result<Removal> {
    let state = sink.stream().state().await?;
    let target = sink.target().address();
    // A worker that does not lead holds no lock on the target.
    if state.members_of(sink.name()).next().is_some() {
        return Err(Error::new(Code::NameTaken, format!("sink {} is running", sink.name())).remedy("stop it first"));
    }
    let mut owner = state.sink(sink.name()).map(|record| record.target_address.as_str());
    if let Some(other) = owner.filter(|owner| *owner != target) {
        if is_alone {
            list.push(format!("the claim of {other} to the name {}", sink.name()));
        } else {
            owner = None;
        }
    }
    list.push(format!("the checkpoints of {} on {target} (its tables and rows stay)", sink.name()));
    let in_group = owner.filter(|_| !sink.stream().is_local());
    list.extend(in_group.map(|_| format!("consumer group {}", sink.stream().bus().names().sink_group(sink.name()))));
    Ok(Removal::Sink { is_registered: owner.is_some(), sink: Box::new(sink) })
}

/// None if other sinks still read the stream.
async fn plan_stream(capture: Capture, going: &[String], list: &mut Vec<String>) -> Result<Option<Removal>> {
    let stream = capture.stream();
    if capture.is_alias() {
        list.push(format!("no topics, since this pump only stands for stream {}", stream.name()));
        return Ok(Some(Removal::Nothing));
    }
    let state: State = stream.state().await?;
    let staying: Vec<_> =
        state.sinks.iter().filter(|(key, _)| !going.contains(key)).map(|(_, sink)| sink.name.as_str()).collect();
    if !staying.is_empty() {
        say(format_args!(
            "Stream {} stays, with its slot and topics, because it is read by: {}",
            stream.name(),
            staying.join(", ")
        ));
        return Ok(None);
    }
    match capture.source_objects(&state).await {
        Ok(source_objects) => list.extend(source_objects),
        Err(error) => list.push(format!("nothing on the source, which cannot be asked: {}", error.message)),
    }
    let mut topics: Vec<_> = stream.store().topics().await?;
    let has_state = topics.contains(&stream.state_topic());
    // Other programs name their topics as Strait does, so only the state makes a topic this stream's.
    let is_ours =
        |topic: &String| *topic == stream.commits_topic() || state.tables.values().any(|table| table.topic == *topic);
    if state.stream.is_none() && topics.contains(&stream.commits_topic()) {
        let prefix = stream.bus().names().stream_prefix(stream.name());
        let is_doubtful =
            |topic: &&String| topic.starts_with(&prefix) && !is_ours(topic) && **topic != stream.state_topic();
        for topic in topics.iter().filter(is_doubtful) {
            say(format_args!(
                "Topic {topic} stays, since the state that would show it to be this stream's is gone. If it is, run: \
                 kafka-topics.sh --delete --topic {topic}"
            ));
        }
    }
    topics.retain(is_ours);
    list.extend(
        topics.iter().cloned().chain(has_state.then(|| stream.state_topic())).map(|topic| format!("topic {topic}")),
    );
    Ok(Some(Removal::Stream { capture: Box::new(capture), topics }))
}

/// With no broker named, the group's stream may only seem to be gone. Its slot and checkpoints must then stay.
async fn check_place(group: &Group) -> Result<()> {
    let stream = Stream::new(group.bus(), group.stream())?;
    if !stream.is_local() {
        return Ok(());
    }
    let state = stream.state().await?;
    let checked = match group {
        _ if state.stream.is_some() => Ok(()),
        Group::Sink(config) => Sink::new(config.clone())?.check_place(&state).await,
        Group::Capture(config) => Capture::new(config.clone())?.check_place(&state).await,
    };
    // Any other error comes again at the removal, with its own way out.
    checked.or_else(|error| if error.code == Code::NameTaken { Err(error) } else { Ok(()) })
}

/// A database that no longer exists holds nothing. One that cannot be asked may, and may be in use.
fn settle(result: Result<()>, force: bool) -> Result<()> {
    match result {
        Err(error) if error.code == Code::NoSuchDatabase => Ok(()),
        Err(error) if error.code != Code::NameTaken && force => {
            say(format_args!("Left behind: {error}"));
            Ok(())
        }
        Err(error) if error.code != Code::NameTaken => {
            let fix = error.remedy.iter().map(|fix| format!("{fix}\n")).collect::<String>();
            Err(error.remedy(fix + "If that database is gone for good, pass --force to remove the rest"))
        }
        other => other,
    }
}

async fn remove(removal: &Removal, force: bool) -> Result<()> {
    match removal {
        Removal::Nothing => {}
        Removal::Sink { sink, is_registered } => {
            settle(sink.remove_checkpoints().await, force)?;
            if *is_registered {
                sink.stream().remove_sink(sink.name()).await?;
            }
        }
        Removal::Stream { capture, topics } => {
            let stream = capture.stream();
            settle(capture.release_source(&stream.state().await?).await, force)?;
            stream.store().delete(topics).await?;
            stream.store().delete(&[stream.state_topic()]).await?;
            stream.forget_place();
        }
    }
    Ok(())
}

pub async fn drop_group(home: &Home, name: &str, agreed: bool, force: bool) -> Result<()> {
    let mut groups = Vec::new();
    for path in home.find(name)? {
        groups.extend(home.load(&path)?.into_iter().map(|group| (group, path.clone())));
    }
    if groups.is_empty() {
        return home.groups(name).map(drop);
    }
    groups.sort_by_key(|(group, _)| matches!(group, Group::Capture(_)));
    let is_alone = groups.len() == 1;
    let mut going = Vec::new();
    let mut list = Vec::new();
    let mut removals = Vec::new();
    for (group, path) in groups {
        // A group that the console has added stays on its list, and must go on reading what it was added for.
        let is_added = home.registration(group.name())?.is_some_and(|added| !added.is_deleted);
        let marker = home.run_marker(group.name());
        let input = (!is_added).then(|| home.input_file(group.name()));
        let stream = group.stream().to_owned();
        if !force {
            check_place(&group).await?;
        }
        let removal = match group {
            Group::Sink(config) => Some(plan_sink(Sink::new(config)?, is_alone, &mut list).await?),
            Group::Capture(config) => plan_stream(Capture::new(config)?, &going, &mut list).await?,
        };
        if let Some(Removal::Sink { sink, is_registered: true }) = &removal {
            going.push(sink.name().to_lowercase());
        }
        // A file that someone wrote is theirs.
        let is_saved = removal.is_some() && home.replicate_files(&stream).contains(&path);
        let saved = if is_saved { home.unedited_files(&path) } else { Vec::new() };
        list.extend(saved.first().map(|path| format!("the file {}", path.display())));
        let files: Vec<_> = [marker].into_iter().chain(input).chain(saved).collect();
        removals.extend(removal.map(|removal| (removal, files)));
    }
    if removals.is_empty() {
        return Err(Error::new(Code::NameTaken, "nothing was removed")
            .remedy("drop those first: in the console, DELETE a Replicat and UNREGISTER a pump"));
    }
    say(format_args!("This removes:\n  {}", list.join("\n  ")));
    if !agreed && !confirm("Go ahead?").await {
        return Err(Error::new(Code::Usage, "nothing was removed").remedy("answer y, or pass --yes"));
    }
    for (removal, files) in &removals {
        remove(removal, force).await?;
        for file in files {
            let _ = std::fs::remove_file(file);
        }
    }
    say("Removed.");
    Ok(())
}
