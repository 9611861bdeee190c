//! Giving a pod's cgroup and its running containers the size that was allocated.

use std::ops::Range;
use std::sync::Arc;

use nodeling_agent::pods::ResizeProgress;
use nodeling_model::lifecycle::Defect;
use nodeling_model::resize::{Change, ContainerResources, ResizeStep, Size, check_memory_use, resize_steps};
use nodeling_model::resources::{MEMORY, amount_of};

use super::PodWorker;
use crate::cgroups::Limits;
use crate::cgroups::name::CgroupName;
use crate::cgroups::resources::Calculator;
use crate::dependencies::Dependencies;
use crate::pod::WholePod;
use crate::pod_state::{ContainerRecord, PodState, Resize};
use crate::retry::Retry;
use crate::stats::CgroupReader;
use crate::{files, runs};

impl PodState {
    pub fn resize_progress(&self) -> ResizeProgress {
        let awaits_restart =
            |record: &ContainerRecord| record.defect == Some(Defect::Resized) && record.waiting.is_none();
        match self.resize.as_deref() {
            // What starts later has the new size from the first.
            _ if self.ready_sandbox().is_none() => ResizeProgress::Done,
            Some(Resize { error: Some(error), .. }) => ResizeProgress::Failed(error.clone()),
            None if !self.containers.iter().any(awaits_restart) => ResizeProgress::Done,
            _ => ResizeProgress::Working,
        }
    }

    /// Whether a container that restarts at its new size still runs at the old one.
    fn is_stopping_to_resize(&self) -> bool {
        self.containers.iter().any(|record| record.defect == Some(Defect::Resized) && record.running().is_some())
    }

    fn can_resize(&self) -> bool {
        self.ready_sandbox().is_some() && !self.is_stopping_to_resize()
    }

    /// Notes a resize if one of these containers was last given another size than `pod` has. True if none was noted yet.
    pub(super) fn note_unfinished_resize(&mut self, pod: &WholePod, containers: Range<usize>) -> bool {
        let is_behind = |index: usize| self.containers[index].actuated.is_some_and(|size| size != pod.size(index));
        if self.resize.is_some() || !containers.into_iter().any(is_behind) {
            return false;
        }
        let mut spec = pod.trimmed.spec.clone();
        for (container, record) in spec.init_containers.iter_mut().chain(&mut spec.containers).zip(&self.containers) {
            if let Some(size) = record.actuated {
                container.resources = size.applied_to(&container.resources);
            }
        }
        self.resize = Some(Box::new(Resize { pod_cgroup: Size::of_pod(&spec), revision: 0, error: None }));
        true
    }
}

impl PodWorker {
    pub fn allocate(self: &Arc<Self>, resources: &ContainerResources) {
        let earlier = self.pod();
        let pod = Arc::new(earlier.with_resources(resources).into_owned());
        self.shared.checkpoints.allocated.set(&pod.metadata().uid, resources.clone());
        self.pod.send_replace(pod.clone());
        let mut is_first = false;
        self.change(|state| {
            is_first = state.resize.is_none();
            let (pod_cgroup, revision) = match &state.resize {
                Some(unfinished) => (unfinished.pod_cgroup, unfinished.revision.wrapping_add(1)),
                None => (Size::of_pod(&earlier.trimmed.spec), 0),
            };
            state.resize = Some(Box::new(Resize { pod_cgroup, revision, error: None }));
            state.compare_with(&pod);
        });
        if is_first {
            self.spawn(self.clone().resize());
        }
    }

    /// Goes on until the resize is carried out, or the pod is to stop.
    pub(super) async fn resize(self: Arc<Self>) {
        let (mut retry, mut specs) = (Retry::default(), self.pod.subscribe());
        loop {
            specs.mark_unchanged();
            self.shared.checkpoints.save().await;
            let turn = async {
                self.until(|state| state.resize.is_none() || state.can_resize()).await;
                self.turn.lock().await
            };
            let Some(turn) = self.stopping.run_until_cancelled(turn).await else { return };
            Box::pin(self.try_resize()).await;
            drop(turn);
            tokio::select! {
                biased;
                () = self.until(|state| state.resize.is_none()) => return,
                _ = specs.changed() => {}
                () = retry.pause() => {}
            }
        }
    }

    /// The turn to start a container, which must find room for its new size in the pod's cgroup.
    pub(super) async fn turn_after_resize(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.until(|state| !state.is_stopping_to_resize()).await;
        let turn = self.turn.lock().await;
        Box::pin(self.try_resize()).await;
        turn
    }

    /// Comes before a container is created, and after it is updated.
    pub(super) async fn record_actuated(&self, pod: &WholePod, index: usize, size: Size) {
        if let Some(resources) = pod.resources(index) {
            let checkpoints = &self.shared.checkpoints;
            checkpoints.set_actuated(&pod.metadata().uid, &pod.container(index).name, size.applied_to(resources));
            checkpoints.save().await;
        }
    }

    /// The caller holds the turn.
    async fn try_resize(&self) {
        let state = self.state.borrow().clone();
        let (Some(begun), true) = (&state.resize, state.can_resize()) else { return };
        let outcome = self.carry_out(&self.pod(), &state, begun.pod_cgroup).await;
        self.change(|state| match (outcome, &mut state.resize) {
            // The next attempt is for the later size.
            (_, Some(resize)) if resize.revision != begun.revision => {}
            (Err(error), Some(resize)) => resize.error = Some(error),
            (_, resize) => *resize = None,
        });
    }

    async fn carry_out(&self, pod: &WholePod, state: &PodState, pod_cgroup: Size) -> Result<(), String> {
        let of_pod = Change { from: pod_cgroup, to: Size::of_pod(&pod.trimmed.spec) };
        let running =
            state.containers.iter().enumerate().filter(|(_, it)| it.running().is_some() && it.defect.is_none());
        let changes =
            running.filter_map(|(index, it)| Some((index, Change { from: it.actuated?, to: pod.size(index) })));
        let changes: Vec<(usize, Change)> = changes.collect();
        let id_of = |index: usize| state.containers[index].current.as_ref().map_or("", |run| &run.id);

        let mut lowered = Vec::new();
        if self.dependencies().settings.cgroups_per_qos {
            lowered.extend(of_pod.lowered_memory_limit().map(|limit| (None, limit)));
        }
        lowered.extend(changes.iter().filter_map(|(index, it)| Some((Some(*index), it.lowered_memory_limit()?))));
        if !lowered.is_empty() {
            let ids = lowered.iter().map(|(index, _)| index.map(|index| id_of(index).to_owned())).collect();
            let name = |index: Option<usize>| index.map(|index| pod.container(index).name.as_str());
            let used = self.memory_in_use(pod, ids).await?;
            check_memory_use(lowered.into_iter().zip(used).map(|((index, limit), used)| (name(index), limit, used)))?;
        }

        for step in resize_steps(of_pod, &changes) {
            match step {
                ResizeStep::Container { index, size } => self.resize_container(pod, index, id_of(index), size).await?,
                _ => self.resize_pod_cgroup(pod, step, of_pod.to).await?,
            }
        }
        self.shared.cgroups.count_requests(&pod.trimmed);
        Ok(())
    }

    /// Of the containers with these IDs, and for `None` of the pod. It counts the page cache, as the kubelet does here.
    async fn memory_in_use(&self, pod: &WholePod, ids: Vec<Option<String>>) -> Result<Vec<Option<u64>>, String> {
        let (reader, settings) = (CgroupReader::new(self.dependencies()), &self.dependencies().settings);
        let of_pod = CgroupName::of_pod(&settings.cgroup_root, &pod.trimmed).path(settings.cgroup_driver);
        let used = files::blocking(move || {
            let cgroup =
                |id: Option<String>| id.map_or(Some(of_pod.clone()), |id| reader.container_cgroup(&of_pod, &id));
            Ok(ids.into_iter().map(|id| Some(reader.memory(&cgroup(id)?)?.usage)).collect())
        });
        used.await.map_err(|error| error.to_string())
    }

    async fn resize_pod_cgroup(&self, pod: &WholePod, step: ResizeStep, goal: Size) -> Result<(), String> {
        let (all, none) = (Limits::of_pod(&self.dependencies().settings, &pod.trimmed), Limits::default());
        let limits = match step {
            ResizeStep::PodMemoryLimit => Limits { memory: all.memory, ..none },
            ResizeStep::PodCpuLimit => Limits { cpu_quota: all.cpu_quota, cpu_period: all.cpu_period, ..none },
            _ => Limits { cpu_shares: all.cpu_shares, ..none },
        };
        self.shared.cgroups.set_pod(&pod.trimmed, limits).await.map_err(|error| error.to_string())?;
        self.change_if(|state| {
            match (step, &mut state.resize) {
                (_, None) => {}
                (ResizeStep::PodMemoryLimit, Some(resize)) => resize.pod_cgroup.memory = goal.memory,
                (ResizeStep::PodCpuLimit, Some(resize)) => resize.pod_cgroup.cpu.limit = goal.cpu.limit,
                (_, Some(resize)) => resize.pod_cgroup.cpu.request = goal.cpu.request,
            }
            // Nothing that the agent sees has changed.
            false
        });
        Ok(())
    }

    async fn resize_container(&self, pod: &WholePod, index: usize, id: &str, size: Size) -> Result<(), String> {
        let Dependencies { settings, host, cri, .. } = &**self.dependencies();
        let mut at_size = pod.trimmed.clone();
        if let Some(container) = at_size.spec.init_containers.iter_mut().chain(&mut at_size.spec.containers).nth(index)
        {
            container.resources = size.applied_to(&container.resources);
        }
        let capacity = amount_of(&self.dependencies().node().capacity, MEMORY);
        let resources = Calculator { settings, host }.container(&at_size, index, capacity);
        cri.update_container_resources(id, resources).await.map_err(|error| error.to_string())?;
        self.record_actuated(pod, index, size).await;
        let status = cri.container_status(id, false).await.ok().and_then(|response| response.status);
        self.change(|state| {
            let record = &mut state.containers[index];
            record.actuated = Some(size);
            if let Some(run) = &mut record.current {
                Arc::make_mut(run).size = status.as_ref().map(runs::reported_size).unwrap_or_default();
            }
        });
        Ok(())
    }
}
