//! Takes in what workers deliver: results, faults that revise the plan, and failures.

use std::{mem::take, sync::Arc, time::Instant};

use pitchin_core::{
    id::{LeaseId, PlanId},
    job::{Contribution, Ending},
    plan::{Items, Revision},
    reflection::Fault,
    task::{Tally, Verdict},
    text,
    wire::{Abandonment, Cause, Delivery, Refusal},
};

use super::{Broker, PeerId, Then, active::Active, pool::DeviceKey};
use crate::record::{Chunk, Write};

/// What one message of deliveries comes to.
#[derive(Default)]
struct Intake {
    tasks: Vec<Items>,
    tallies: Vec<Tally>,
    chunks: Vec<Chunk>,
    /// Some items are back in the queue.
    requeued: bool,
    faults: Vec<Fault>,
    abandoned: Option<Abandonment>,
    /// A step has ended the lease before its last task.
    cut_short: bool,
}

impl Broker {
    pub(super) fn deliver(
        &mut self,
        peer: PeerId,
        id: LeaseId,
        steps: Vec<Delivery>,
        now: Instant,
    ) -> Result<(), Refusal> {
        // A delivery may cross the message that recalls its lease.
        let Some((key, position)) = self.pool.find(peer, id).filter(|_| !steps.is_empty()) else {
            return Ok(());
        };
        let plan = self.pool.devices[&key].leases[position].lease.plan;
        let mut intake = Intake::default();
        let verdict =
            steps.into_iter().try_for_each(|step| self.take_step(key, position, step, &mut intake));
        // What was accepted is written even if a later step was malformed.
        self.record(key, plan, &mut intake, now);

        let device = self.pool.devices.get_mut(&key).expect("the lease was found there");
        device.progress(now);
        let job = Self::running(&mut self.jobs, plan).expect("leases are recalled with their plan");
        if intake.cut_short || device.leases[position].rest.is_empty() {
            let Active { lease, given, rest, .. } = device.leases.remove(position);
            if rest.is_empty() {
                let last = std::mem::replace(&mut device.last_completion, now);
                let items = lease.items.end - lease.items.start;
                if let Some(given) = given.filter(|_| items > 0) {
                    job.paces.record(key, items, now - last.max(given), now - given);
                }
                // A lease that was not given may be one that the broker answers by itself.
                if given.is_some() {
                    device.conduct.succeed();
                    job.blame.succeed();
                }
                job.long.succeed((device.worker, key.1));
            } else {
                job.requeue(&rest);
                intake.requeued = true;
            }
            device.settling += 1;
            device.sitting_out |=
                intake.abandoned.as_ref().is_some_and(|why| *why != Abandonment::Crowded);
            self.write(plan.job, Write::Barrier, Then::Settle(key, id));
            if intake.abandoned == Some(Abandonment::Crowded) {
                let job = self.jobs.get_mut(&plan.job).expect("the plan is running");
                job.largest_task = job.largest_task.min(lease.task_size.div_ceil(4));
            } else if let Some(why) = intake.abandoned {
                self.abandoned(key, plan, &rest, why, now);
            }
        }

        let revised = intake.faults.into_iter().try_for_each(|fault| self.revise(plan, fault, now));
        let verdict = verdict.and(revised);
        self.conclude(plan.job, now);
        if verdict.is_err() {
            let devices = self.pool.keys_of(peer);
            self.remove(&devices, now);
        }
        if intake.requeued {
            self.offer(plan.job, now);
        }
        self.fill(&[key], now);
        verdict
    }

    /// A lease's results are durable, or never will be.
    pub(super) fn settled(&mut self, key: DeviceKey, now: Instant) {
        if let Some(device) = self.pool.devices.get_mut(&key) {
            let had_room = device.has_room();
            device.settling = device.settling.saturating_sub(1);
            if !had_room {
                self.fill(&[key], now);
            }
        }
    }

    fn take_step(
        &mut self,
        key: DeviceKey,
        position: usize,
        step: Delivery,
        intake: &mut Intake,
    ) -> Result<(), Refusal> {
        let malformed = |what| Err(Cause::Protocol.because(format!("malformed result: {what}")));
        let active =
            &mut self.pool.devices.get_mut(&key).expect("it is connected").leases[position];
        let job = Self::running(&mut self.jobs, active.lease.plan).expect("the plan is running");
        let (id, task) = (job.id(), active.current_task());
        if task.is_empty() || intake.cut_short {
            return malformed("it goes on after the end of its lease");
        }
        let lacks_manifest = job.plan().streams() && active.manifest.is_none();
        match step {
            Delivery::Manifest(tally, sizes) => match active.announce(job.plan(), tally, sizes) {
                Some(returned) if returned.is_empty() => {}
                Some(returned) => {
                    job.requeue(&returned);
                    intake.requeued = true;
                }
                None => return malformed("no task can have that manifest"),
            },
            Delivery::Part(_) if lacks_manifest => return malformed("a task has no manifest"),
            Delivery::Part(blob) => match active.next_part(job.plan()) {
                Some((tensor, slice)) if slice.size() == blob.size() => {
                    let (chunk, apart) = Chunk::new(tensor, slice, blob);
                    active.parts.push(chunk);
                    if let Some(blob) = apart.filter(|_| job.wants(&task)) {
                        self.write(id, Write::Blob(blob), Then::Nothing);
                    }
                }
                _ => return malformed("a part does not have the size of its rows"),
            },
            Delivery::Finished(Some(fault)) if fault.voids_task() => {
                intake.faults.push(fault);
                intake.cut_short = true;
            }
            Delivery::Finished(_) if lacks_manifest || active.next_part(job.plan()).is_some() => {
                return malformed("a task lacks some of its rows");
            }
            Delivery::Finished(fault) => {
                let parts = take(&mut active.parts);
                let tally = active.manifest.take().map(|(tally, _)| tally);
                active.rest.start = task.end;
                if job.accept(&task) {
                    tally.inspect(|&tally| job.count(&task, tally));
                    intake.tallies.extend(tally);
                    intake.chunks.extend(parts);
                    intake.tasks.push(task);
                    intake.faults.extend(fault.filter(|fault| !intake.faults.contains(fault)));
                } else {
                    intake.requeued = true;
                }
            }
            Delivery::Abandoned(
                Abandonment::Endless(items, at) | Abandonment::TooLong(items, at),
            ) if items.is_empty()
                || !(active.rest.contains(&items.start) && items.end <= active.rest.end)
                || job.brief.place(at).is_none() =>
            {
                return malformed("its lease has no such loop");
            }
            Delivery::Abandoned(why) => (intake.abandoned, intake.cut_short) = (Some(why), true),
        }
        Ok(())
    }

    fn record(&mut self, key: DeviceKey, plan: PlanId, intake: &mut Intake, now: Instant) {
        let (tasks, tallies, chunks) =
            (take(&mut intake.tasks), take(&mut intake.tallies), take(&mut intake.chunks));
        let Some(job) = Self::running(&mut self.jobs, plan).filter(|_| !tasks.is_empty()) else {
            return;
        };
        let device = self.pool.devices.get_mut(&key).expect("it is connected");
        let items = tasks.iter().map(|task| task.end - task.start).sum();
        device.items = device.items.saturating_add(items);
        self.throughput.add(items, now);
        self.totals.items = self.totals.items.saturating_add(items);
        self.totals.tasks += tasks.len() as u64;
        self.totals.bytes_delivered += chunks.iter().map(|chunk| chunk.slice.size()).sum::<u64>();
        let by = (device.worker, key.1);
        let contribution = job.contributions.entry(by).or_insert_with(|| Contribution {
            name: device.worker_name.clone(),
            device: device.profile.name.clone(),
            items: 0,
        });
        contribution.items += items;
        let contribution = contribution.clone();
        self.write(
            plan.job,
            Write::Results { by, contribution, tasks, tallies, chunks },
            Then::Nothing,
        );
    }

    fn revise(&mut self, plan: PlanId, fault: Fault, now: Instant) -> Result<(), Refusal> {
        let Some(job) = Self::running(&mut self.jobs, plan) else { return Ok(()) };
        let mut revised = job.plan().clone();
        let revision = revised.revise(&job.brief.kernels, fault);
        match revision {
            Revision::Impossible => {
                return Err(
                    Cause::Protocol.because("malformed result: no task can meet that fault")
                );
            }
            Revision::Fail(reason) => self.end(plan.job, Ending::Failed(reason), now),
            Revision::Unchanged if revised == *job.plan() => {}
            Revision::Unchanged | Revision::Continue | Revision::Restart => {
                let restart = revision == Revision::Restart;
                Arc::make_mut(&mut job.brief).plan = revised;
                if revision != Revision::Unchanged {
                    job.next_revision(restart);
                }
                let brief = job.brief.clone();
                let then = if brief.id == plan { Then::Nothing } else { Then::Revised };
                if then == Then::Revised {
                    self.recall(plan, now);
                }
                self.write(plan.job, Write::Revise { brief, restart }, then);
            }
        }
        Ok(())
    }

    fn abandoned(
        &mut self,
        key: DeviceKey,
        plan: PlanId,
        items: &Items,
        why: Abandonment,
        now: Instant,
    ) {
        let job = Self::running(&mut self.jobs, plan).expect("the plan is running");
        let device = &self.pool.devices[&key];
        self.totals.leases_abandoned += 1;
        if why != Abandonment::Returned {
            tracing::warn!(job = %plan.job, worker = device.worker_name, device = device.profile.name, ?items, ?why, "lease abandoned");
        }
        let (by, brief) = ((device.worker, key.1), job.brief.clone());
        let place = |at| brief.place(at).expect("it was checked on arrival");
        // What another device has computed in the meantime is not to blame.
        let open = match &why {
            Abandonment::Endless(own, _) | Abandonment::TooLong(own, _) => job.open(own),
            _ => job.open(items),
        };
        match (why, open) {
            (Abandonment::Failed(reason), open) => {
                self.blame(key, plan, open, text::one_line(&reason), now);
            }
            (Abandonment::TimedOut, Some(_)) if items.end - items.start > 1 => {
                job.suspect.insert(items.clone());
            }
            (Abandonment::TimedOut, Some(open)) => {
                let reason = brief.slow_job(open.start);
                self.fail_item(
                    key,
                    plan,
                    open.start,
                    Verdict::TimedOut(brief.timeout),
                    reason,
                    now,
                );
            }
            (Abandonment::Endless(_, at), Some(open)) => {
                let reason = brief.endless_job(&place(at));
                self.fail_item(key, plan, open.start, brief.endless(place(at)), reason, now);
            }
            (Abandonment::TooLong(_, at), Some(open)) => {
                job.long.mark(open, (by, device.profile.endurance), place(at), now);
            }
            (Abandonment::Returned | Abandonment::Crowded, _) | (_, None) => {}
        }
    }
}
