//! Virtual time: the ideal CPU that serves all members at once, each in proportion to its weight.
//!
//! With `V` for virtual time, `w` for a member's weight and `v` for its virtual runtime,
//!
//! ```text
//! lag = w (V - v)        Σ lag = 0        dV/dt = 1 / Σ w
//! ```
//!
//! Every division keeps its remainder, so the sum stays exact however long the queue runs.

use crate::{Lag, Nanos, VirtualTime, Weight};

/// CPU time in units of 2⁻³⁰ ns: the product of a raw weight and a span of virtual time.
pub(super) type Service = i128;

/// Less than this, 0.3 ns, is rounding and not lag.
pub(super) const NEGLIGIBLE: Service = (3 << VirtualTime::SHIFT) / 10;

#[inline]
pub(super) fn service(time: Nanos) -> Service {
    Service::from(time.0) << VirtualTime::SHIFT
}

pub(super) fn to_lag(service: Service) -> Lag {
    let nanos = (service + (1 << (VirtualTime::SHIFT - 1))) >> VirtualTime::SHIFT;
    Lag(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// The CPU time that covers `service`, or none if that is negative.
#[inline]
pub(super) fn to_time(service: Service) -> Nanos {
    let nanos = (service + (1 << VirtualTime::SHIFT) - 1) >> VirtualTime::SHIFT;
    Nanos(nanos.clamp(0, u64::MAX.into()) as u64)
}

/// A point in virtual time, exactly: `at + rest / weight`, for a weight that its owner knows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub at: VirtualTime,
    rest: u64,
}

impl Point {
    pub fn new(at: VirtualTime) -> Self {
        Self { at, rest: 0 }
    }

    /// Moves by `service / weight`.
    #[inline]
    pub fn advance(&mut self, service: Service, weight: u64) {
        let total = service + Service::from(self.rest);
        let (distance, rest) = match u64::try_from(total) {
            Ok(total) => ((total / weight) as i64, total % weight),
            Err(_) => divide(total, weight),
        };
        self.rest = rest;
        self.at = self.at.plus(distance);
    }
}

/// The quotient, rounded down, and the remainder. Only more than 8 s of service needs the slow, 128-bit division.
fn divide(service: Service, weight: u64) -> (i64, u64) {
    let quotient = match i64::try_from(service) {
        Ok(service) => service.div_euclid(weight as i64),
        Err(_) => service.div_euclid(weight.into()) as i64,
    };
    (quotient, (service as u64).wrapping_sub((quotient as u64).wrapping_mul(weight)))
}

/// One queue's virtual time, and the weight of its members.
#[derive(Clone, Debug, Default)]
pub(super) struct Fluid {
    now: Point,
    weight: u64,
}

impl Fluid {
    #[inline]
    pub fn now(&self) -> VirtualTime {
        self.now.at
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    #[inline]
    pub fn lag(&self, vruntime: Point, weight: Weight) -> Service {
        Service::from(self.now().since(vruntime.at)) * Service::from(weight.raw())
            - Service::from(vruntime.rest)
    }

    /// Owes the members `service` more, by weight.
    #[inline]
    pub fn distribute(&mut self, service: Service) {
        match self.weight {
            0 => self.now.rest = 0,
            weight => self.now.advance(service, weight),
        }
    }

    /// The CPU time after which virtual time reaches `point`.
    pub fn time_until(&self, point: VirtualTime) -> Nanos {
        to_time(
            Service::from(point.since(self.now())) * Service::from(self.weight)
                - Service::from(self.now.rest),
        )
    }

    /// Takes out a member and returns its lag, which the others inherit.
    pub fn leave(&mut self, vruntime: Point, weight: Weight) -> Service {
        let lag = self.lag(vruntime, weight);
        self.weight -= weight.raw();
        self.distribute(lag);
        lag
    }

    /// Adds a member that is owed `lag` by the others, if there are any, and returns its virtual runtime.
    #[inline(always)]
    pub fn join(&mut self, lag: Service, weight: Weight) -> Point {
        let lag = if self.weight == 0 { 0 } else { lag };
        self.distribute(-lag);
        let mut vruntime = Point::new(self.now());
        vruntime.advance(-lag, weight.raw());
        self.weight += weight.raw();
        vruntime
    }

    /// Adds a member at a virtual runtime of the caller's choice.
    pub fn join_at(&mut self, vruntime: Point, weight: Weight) {
        self.weight += weight.raw();
        self.distribute(-self.lag(vruntime, weight));
    }

    /// What the members' lags add up to: rounding alone.
    pub fn residue(&self) -> Service {
        -Service::from(self.now.rest)
    }
}
