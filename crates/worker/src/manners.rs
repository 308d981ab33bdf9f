//! What a volunteer has agreed to give, and the means to change that while it works.

use std::{fmt, str::FromStr, time::Duration};

use serde::Deserialize;

const MINUTES_A_DAY: u64 = 24 * 60;

/// When a worker works, and how hard. Its cores and its memory are its devices' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manners {
    /// The share of the time that each device may be busy, in percent.
    pub intensity: u8,
    /// When it works, unless it always does.
    pub hours: Option<Hours>,
    /// What it does on battery power.
    pub on_battery: OnBattery,
}

impl Manners {
    /// Those of a submitter's own devices.
    pub const FLAT_OUT: Self = Self { intensity: 100, hours: None, on_battery: OnBattery::Work };
}

/// What a worker does on battery power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnBattery {
    /// It waits for the charger.
    #[default]
    Pause,
    /// It goes on.
    Work,
}

/// What a machine runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    /// It is plugged in.
    Mains,
    /// It drains its battery.
    Battery,
    /// It does not tell, and so it works.
    #[default]
    Unknown,
}

/// What a volunteer, or its machine, tells a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Stop computing at once, and hand the work back.
    Pause,
    /// Take back a pause.
    Resume,
    /// Pause for good, and end once the broker has the results that are finished.
    Stop,
    /// These manners hold from now on.
    Manners(Manners),
    /// The machine runs on this.
    Power(Power),
    /// The local clock shows this much past midnight. It is worth repeating, because a worker's own
    /// clock knows nothing of summer time, and may stand still while the machine sleeps.
    TimeOfDay(Duration),
}

/// A span of each day, which may cross midnight. It includes its start, and not its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hours {
    /// In minutes past midnight.
    start: u64,
    minutes: u64,
}

/// Why some text is not a span of the day.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoursError {
    /// It is not two times.
    #[error("hours are two times on the 24-hour clock, such as 22:00-07:30 or 9-17")]
    Form,
    /// It could mean never, or always.
    #[error("the hours end when they begin; leave them out to work all day")]
    Empty,
}

impl Hours {
    /// Whether `time` past any midnight is within them, and how long that stays so.
    pub(crate) fn at(self, time: Duration) -> (bool, Duration) {
        let [day, start, length] = [MINUTES_A_DAY, self.start, self.minutes].map(|it| it * 60_000);
        let since_start = (time.as_millis() as u64 + day - start) % day;
        let within = since_start < length;
        (within, Duration::from_millis(if within { length } else { day } - since_start))
    }
}

impl FromStr for Hours {
    type Err = HoursError;

    fn from_str(text: &str) -> Result<Self, HoursError> {
        let minutes = |time: &str| {
            let (hour, minute) = time.trim().split_once(':').unwrap_or((time.trim(), "00"));
            let minute = minute.parse::<u64>().ok().filter(|&it| it < 60 && minute.len() == 2)?;
            let minutes = u64::from(hour.parse::<u8>().ok()?) * 60 + minute;
            (minutes <= MINUTES_A_DAY).then_some(minutes)
        };
        let ends = text.split_once('-').and_then(|(start, end)| minutes(start).zip(minutes(end)));
        let (start, end) = ends.ok_or(HoursError::Form)?;
        let minutes = if start <= end { end - start } else { end + MINUTES_A_DAY - start };
        if minutes == 0 { Err(HoursError::Empty) } else { Ok(Self { start, minutes }) }
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (self.start, (self.start + self.minutes - 1) % MINUTES_A_DAY + 1);
        write!(f, "{:02}:{:02}-{:02}:{:02}", start / 60, start % 60, end / 60, end % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_are_read_as_people_write_them() {
        let cases = [
            ("9-17", "09:00-17:00"),
            ("22:00 - 7:30", "22:00-07:30"),
            ("18-0", "18:00-24:00"),
            ("0-24", "00:00-24:00"),
        ];
        for (text, shown) in cases {
            assert_eq!(text.parse::<Hours>().unwrap().to_string(), shown);
        }
        for text in ["", "9", "9-25", "9:60-10", "9:5-10", "24:01-3", "9am-5pm", "1-2-3", "-1-2"] {
            assert_eq!(text.parse::<Hours>(), Err(HoursError::Form), "{text}");
        }
        assert_eq!("7-7:00".parse::<Hours>(), Err(HoursError::Empty));
        assert_eq!("24-0".parse::<Hours>(), Err(HoursError::Empty));
    }

    #[test]
    fn hours_may_cross_midnight() {
        let (night, hours) = ("22-7".parse::<Hours>().unwrap(), Duration::from_hours);
        let cases = [(21, false, 1), (22, true, 9), (0, true, 7), (7, false, 15), (47, true, 8)];
        for (time, within, lasts) in cases {
            assert_eq!(night.at(hours(time)), (within, hours(lasts)), "at {time}");
        }
    }
}
