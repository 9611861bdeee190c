//! Whether the kubelet accepts the host's version of cgroups.

use nodeling_agent::settings::Key;

use crate::audit::edit::{Edit, Value};
use crate::audit::finding::{Problem, Rule};
use crate::audit::inputs::RuleInputs;
use crate::report::Severity;

pub fn evaluate(inputs: &RuleInputs) -> Option<Problem> {
    let config = &inputs.config;
    if !inputs.is_cgroup_v1 || !config.refuses_cgroup_v1() {
        return None;
    }
    let agent = if config.is_nodeling { "nodeling for Kubernetes" } else { "kubelet" };
    let message = format!(
        "This host uses cgroup v1, where {agent} {} does not start unless failCgroupV1 is false.",
        config.version
    );
    Some(
        Problem::new(Rule::CgroupV1, message)
            .at(Severity::Error)
            .advise("boot with systemd.unified_cgroup_hierarchy=1 to use cgroup v2; until then, allow v1")
            .set([Edit { setting: Key::FailCgroupV1, value: Value::Bool(false) }]),
    )
}
