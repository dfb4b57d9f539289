use crate::destination::Connector;
use crate::input::Input;
use strait_mapping::Surroundings;
use strait_params::SinkConfig;
use strait_runtime::{Secret, Service};

/// What stays the same for as long as a worker keeps its connection.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a SinkConfig,
    pub surroundings: &'a Surroundings,
    pub service: &'a Service,
    /// The name under which the worker owns checkpoints.
    pub worker: &'a str,
    pub input: &'a dyn Input,
    pub connector: &'a dyn Connector,
    /// The stream's secret, which proves the sink's marks of origin.
    pub secret: Option<&'a Secret>,
}
