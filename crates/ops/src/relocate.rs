//! `strait move`.

use crate::groups_of_stream;
use crate::terminal::say;
use strait_params::{Home, check_name};
use strait_runtime::Result;

/// `name` is a stream's, or that of a group which has it.
pub async fn move_stream(home: &Home, name: &str, cancels: bool) -> Result<()> {
    let groups = home.groups(name).unwrap_or_else(|_| groups_of_stream(home, name));
    let name = groups.first().map_or(name, |group| group.stream());
    check_name("stream", name)?;
    let settings = groups.first().map_or_else(|| home.bus(), |group| group.bus().clone());
    if cancels {
        strait_bus::cancel_move(&settings, name).await?;
        say(format_args!("The move of stream {name} is cancelled."));
        return Ok(());
    }
    let moved = strait_bus::move_stream(&settings, name).await?;
    home.save_bus_settings(name)?;
    say(format_args!(
        "Stream {name} is in {}. Start its groups again with that broker: they go on where they were.",
        moved.place()
    ));
    Ok(())
}
