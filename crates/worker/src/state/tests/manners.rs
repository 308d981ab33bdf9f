//! Intensity, pauses, hours, the battery and stopping, and the reason that is given for each.

use super::*;
use crate::{Control, OnBattery, Power};

const HOUR: Duration = Duration::from_hours(1);

fn rest(reason: &str) -> FromWorker {
    FromWorker::Rest(Some(reason.into()))
}

impl Rig {
    fn control(&mut self, control: Control) {
        self.act(|worker, now| worker.handle_control(control, now));
    }

    fn mind(&mut self, change: impl FnOnce(&mut Manners)) {
        let mut manners = self.worker.config.manners;
        change(&mut manners);
        self.control(Control::Manners(manners));
    }

    fn compute(&mut self, lease: u64, time: Duration) {
        self.report(Report::Started(LeaseId(lease)));
        self.wait(time);
        self.finish(lease, result());
        self.receive(ToWorker::Settled(LeaseId(lease)));
    }

    /// The percentage of a minute or so that the device is busy, with timers that are this `late`.
    fn duty(&mut self, lease_time: Duration, late: Duration) -> f64 {
        let (start, mut busy) = (self.now, Duration::ZERO);
        for id in 1.. {
            self.give(id);
            while self.runs() != [id] {
                self.now = self.worker.poll_timeout().unwrap() + late;
                self.act(Worker::handle_timeout);
                if self.sent.contains(&abandoned(id, Abandonment::Returned)) {
                    self.receive(ToWorker::Settled(LeaseId(id)));
                    self.give(id);
                }
            }
            if self.now - start > 60 * SECOND {
                break;
            }
            self.compute(id, lease_time);
            busy += lease_time;
        }
        100.0 * busy.div_duration_f64(self.now - start)
    }
}

#[test]
fn a_device_is_busy_for_its_intensitys_share_of_the_time_even_if_timers_are_late() {
    for intensity in [1, 10, 25, 50, 75, 99, 100] {
        for lease_time in [SECOND / 50, SECOND / 4, 20 * SECOND] {
            for (late, tolerance) in [(Duration::ZERO, 1e-3), (SECOND, 1.7)] {
                let percent = Rig::fed(intensity, 0).duty(lease_time, late);
                let error = (percent - f64::from(intensity)).abs();
                assert!(error < tolerance, "{percent} for {intensity}, {lease_time:?}, {late:?}");
            }
        }
    }
}

#[test]
fn a_long_lease_rests_as_it_goes_and_is_not_charged_for_that() {
    let mut rig = Rig::fed(25, 1);
    rig.report(Report::Started(LeaseId(1)));
    rig.orders.clear();
    // It is busy for the whole of its timeout.
    for _ in 0..1000 {
        rig.wait(SECOND * 6 / 10);
        rig.has_ordered(&[order(Command::Hold)]);
        rig.report(Report::Held);
        rig.wait(SECOND * 17 / 10);
        rig.has_ordered(&[]);
        rig.wait(SECOND / 10);
        rig.has_ordered(&[order(Command::Resume)]);
    }
    rig.has_sent(&[]);
}

#[test]
fn below_full_intensity_no_lease_queues_on_the_device() {
    assert_eq!(Rig::fed(50, 3).runs(), [1]);
}

#[test]
fn a_change_of_intensity_shortens_or_lengthens_the_rest_that_is_under_way() {
    let mut rig = Rig::fed(50, 2);
    rig.compute(1, SECOND);
    rig.mind(|manners| manners.intensity = 25);
    rig.wait(2 * SECOND);
    assert_eq!(rig.runs(), [1]);
    rig.mind(|manners| manners.intensity = 50);
    assert_eq!(rig.runs(), [2]);
}

#[test]
fn a_long_rest_holds_no_lease_that_the_broker_would_think_stalled() {
    let mut rig = Rig::fed(10, 2);
    rig.compute(1, SECOND);
    rig.has_sent(&[FromWorker::Deliver(LeaseId(1), result()), abandoned(2, Abandonment::Returned)]);
    rig.wait(5 * SECOND);
    rig.give(3);
    rig.has_sent(&[abandoned(3, Abandonment::Returned)]);
    rig.wait(SECOND);
    rig.give(4);
    rig.wait(3 * SECOND);
    rig.has_sent(&[]);
    assert_eq!(rig.runs(), [1, 4]);
}

#[test]
fn a_pause_ends_the_engine_at_once_and_resuming_begins_afresh() {
    let mut rig = Rig::new(100, 4, 8);
    (1..=3).for_each(|id| rig.give(id));
    (rig.orders, rig.told) = Default::default();
    rig.control(Control::Pause);
    rig.has_ordered(&[Action::Stop(0)]);
    rig.has_sent(&[rest("paused")]);
    rig.has_told(&[idle(IdleCause::Paused, "paused")]);

    // These were on their way.
    rig.receive(ToWorker::Lease(lease(4, 0..10)));
    rig.report(Report::Stopped("killed".into()));
    (1..=4).for_each(|id| rig.receive(ToWorker::Settled(LeaseId(id))));
    assert_eq!((&rig.orders, &rig.sent, &rig.told), (&vec![], &vec![], &vec![]));
    assert_eq!(rig.worker.poll_timeout(), None);

    rig.control(Control::Resume);
    rig.receive(ToWorker::Lease(lease(5, 0..10)));
    let [load, open] = [Command::Load(brief(PLAN, 4, 8)), Command::Open(lease(5, 0..10))];
    rig.has_ordered(&[Action::Restart(0), order(load), order(open)]);
    rig.has_sent(&[FromWorker::Rest(None), fetch(TABLE, 0..8), fetch(ROWS, 0..40)]);
    rig.has_told(&[waiting(), working()]);
}

#[test]
fn a_pause_while_offline_keeps_only_finished_results_and_is_told_to_the_next_connection() {
    let mut rig = Rig::fed(100, 3);
    rig.disconnect();
    rig.finish(1, result());
    rig.control(Control::Pause);
    rig.connect();
    let delivery = FromWorker::Deliver(LeaseId(1), result());
    rig.has_sent(&[register(&[lease(1, 0..10)]), delivery, rest("paused")]);
}

#[test]
fn only_a_known_battery_pauses_and_only_those_who_mind_it() {
    let mut rig = Rig::fed(100, 0);
    rig.control(Control::Power(Power::Battery));
    rig.has_sent(&[]);
    rig.mind(|manners| manners.on_battery = OnBattery::Pause);
    rig.control(Control::Power(Power::Battery));
    rig.control(Control::Pause);
    rig.control(Control::Resume);
    rig.control(Control::Power(Power::Unknown));
    let battery = "paused on battery power";
    rig.has_sent(&[rest(battery), rest("paused"), rest(battery), FromWorker::Rest(None)]);
    rig.has_ordered(&[Action::Stop(0), Action::Restart(0)]);
    assert_eq!(rig.told[0], idle(IdleCause::Battery, battery));
}

#[test]
fn a_worker_keeps_its_hours_across_midnight_and_follows_a_clock_that_jumps() {
    let (mut rig, outside) = (Rig::fed(100, 0), "paused outside the hours 22:00-07:00");
    rig.control(Control::TimeOfDay(21 * HOUR));
    rig.mind(|manners| manners.hours = "22-7".parse().ok());
    rig.has_told(&[idle(IdleCause::Hours, outside)]);
    rig.wait(HOUR - SECOND);
    rig.has_sent(&[rest(outside)]);
    rig.wait(SECOND);
    rig.has_sent(&[FromWorker::Rest(None)]);
    rig.wait(9 * HOUR - SECOND);
    rig.has_sent(&[]);
    rig.wait(SECOND);
    rig.has_sent(&[rest(outside)]);
    rig.control(Control::TimeOfDay(23 * HOUR));
    rig.has_sent(&[FromWorker::Rest(None)]);
}

#[test]
fn a_worker_stops_once_its_finished_results_are_settled_or_cannot_be() {
    let ways: [fn(&mut Rig); 3] = [
        |rig| rig.receive(ToWorker::Settled(LeaseId(1))),
        |rig| rig.disconnect(),
        |rig| {
            rig.now = rig.worker.poll_timeout().unwrap();
            rig.act(Worker::handle_timeout);
        },
    ];
    for end in ways {
        let mut rig = Rig::fed(100, 3);
        rig.finish(1, result());
        rig.control(Control::Stop);
        rig.control(Control::Resume);
        rig.has_sent(&[FromWorker::Deliver(LeaseId(1), result()), rest("stopping")]);
        assert!(!rig.worker.has_stopped(rig.now));
        end(&mut rig);
        assert!(rig.worker.has_stopped(rig.now));
    }
}

#[test]
fn an_idle_worker_always_has_a_reason() {
    let mut rig = Rig::fed(100, 0);
    rig.receive(ToWorker::Idle(Some("the kernel uses\nf16".into())));
    rig.receive(ToWorker::Idle(None));
    rig.give(1);
    rig.has_told(&[idle(IdleCause::Unsuited, "the kernel uses f16"), waiting(), working()]);
    rig.disconnect();
    rig.has_told(&[Event::Disconnected { reason: "gone".into() }]);
    rig.finish(1, result());
    assert_eq!(rig.told.last(), Some(&idle(IdleCause::Reconnecting, "gone; trying again")));
}
