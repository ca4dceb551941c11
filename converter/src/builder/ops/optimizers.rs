//! One step of each common optimizer, for models that train on the device.
//!
//! A function takes the weights and the optimizer's *slots*, which are its state for each weight.
//! It returns the new weights, and then the new slots in the order in which it took them.

use super::arithmetic::pow;
use crate::builder::expr::Val;

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub weights: Val<'a>,
    pub gradient: Val<'a>,
    pub learning_rate: Val<'a>,
}

/// The strengths of L1 and L2 regularization.
#[derive(Clone, Copy)]
pub struct Penalties<'a> {
    pub l1: Val<'a>,
    pub l2: Val<'a>,
}

/// The settings of a moving average of squares, by whose root the gradient is divided.
#[derive(Clone, Copy)]
pub struct Smoothing<'a> {
    pub decay: Val<'a>,
    pub epsilon: Val<'a>,
}

fn moving_average<'a>(old: Val<'a>, new: Val<'a>, decay: Val<'a>) -> Val<'a> {
    old + (new - old) * (1.0 - decay)
}

impl<'a> Step<'a> {
    /// The weights after a step against `direction`.
    fn against(self, direction: Val<'a>) -> Val<'a> {
        self.weights - direction * self.learning_rate
    }

    /// Gradient descent. With penalties it is the proximal form of Duchi and Singer (2009).
    pub fn descend(self, penalties: Option<Penalties<'a>>) -> Val<'a> {
        let moved = self.against(self.gradient);
        let Some(Penalties { l1, l2 }) = penalties else {
            return moved;
        };
        let shrunk = (moved.abs() - self.learning_rate * l1.max(0)).max(0) * moved.sign();
        shrunk / (self.learning_rate * l2 + 1.0)
    }

    /// Momentum whose slot sums the gradients.
    pub fn momentum(self, sum: Val<'a>, momentum: Val<'a>, nesterov: bool) -> Vec<Val<'a>> {
        let sum = sum * momentum + self.gradient;
        if nesterov {
            return vec![self.against(self.gradient + sum * momentum), sum];
        }
        vec![self.against(sum), sum]
    }

    /// Momentum whose slot sums the steps, as in Sutskever et al. (2013).
    pub fn velocity(self, velocity: Val<'a>, momentum: Val<'a>, nesterov: bool) -> Vec<Val<'a>> {
        let step = self.gradient * self.learning_rate;
        let velocity = velocity * momentum - step;
        if nesterov {
            return vec![self.weights + (velocity * momentum - step), velocity];
        }
        vec![self.weights + velocity, velocity]
    }

    /// AdaGrad (Duchi et al., 2011). `squares` already includes this step's gradient.
    pub fn adagrad(
        self,
        squares: Val<'a>,
        epsilon: Val<'a>,
        penalties: Option<Penalties<'a>>,
    ) -> Vec<Val<'a>> {
        let adapted = Self {
            learning_rate: self.learning_rate / (squares.sqrt() + epsilon),
            ..self
        };
        vec![adapted.descend(penalties), squares]
    }

    /// AdaDelta (Zeiler, 2012). The slots average the squared gradients and the squared updates.
    pub fn adadelta(self, slots: [Val<'a>; 2], smoothing: Smoothing<'a>) -> Vec<Val<'a>> {
        let Smoothing { decay, epsilon } = smoothing;
        let [gradients, updates] = slots;
        let gradients = moving_average(gradients, self.gradient.square(), decay);
        let update = (updates + epsilon).sqrt() * (gradients + epsilon).rsqrt() * self.gradient;
        let updates = moving_average(updates, update.square(), decay);
        vec![self.against(update), gradients, updates]
    }

    /// RMSProp with momentum. With a `mean` of the gradients it is centred (Graves, 2013).
    pub fn rmsprop(self, slots: RmsPropSlots<'a>, spec: RmsPropSpec<'a>) -> Vec<Val<'a>> {
        let Smoothing { decay, epsilon } = spec.smoothing;
        let squares = moving_average(slots.squares, self.gradient.square(), decay);
        let mean = slots
            .mean
            .map(|mean| moving_average(mean, self.gradient, decay));
        let variance = mean.map_or(squares, |mean| squares - mean.square());
        let step = self.gradient * self.learning_rate * (variance + epsilon).rsqrt();
        let velocity = slots.velocity * spec.momentum + step;

        let mut results = vec![self.weights - velocity];
        results.extend(mean);
        results.extend([squares, velocity]);
        results
    }

    /// Adam (Kingma and Ba, 2015), with the bias corrections in the learning rate.
    pub fn adam(self, slots: AdamSlots<'a>, spec: AdamSpec<'a>) -> Vec<Val<'a>> {
        let mean = moving_average(slots.mean, self.gradient, spec.beta1);
        let squares = moving_average(slots.squares, self.gradient.square(), spec.beta2);
        let peak = slots.peak.map(|peak| peak.max(squares));
        let mut direction = mean;
        if spec.nesterov {
            direction = moving_average(mean, self.gradient, spec.beta1);
        }
        let correction = (1.0 - spec.beta2_power).sqrt() / (1.0 - spec.beta1_power);
        let deviation = peak.unwrap_or(squares).sqrt() + spec.epsilon;
        let step = direction * (self.learning_rate * correction) / deviation;

        let mut results = vec![self.weights - step, mean, squares];
        results.extend(peak);
        results
    }

    /// AdaMax, from the same paper. The slots are the mean gradient and its decaying maximum.
    pub fn adamax(self, slots: [Val<'a>; 2], spec: AdaMaxSpec<'a>) -> Vec<Val<'a>> {
        let [mean, peak] = slots;
        let mean = moving_average(mean, self.gradient, spec.beta1);
        let peak = (peak * spec.beta2).max(self.gradient.abs());
        let direction = mean / (peak + spec.epsilon) / (1.0 - spec.beta1_power);
        vec![self.against(direction), mean, peak]
    }

    /// FTRL-Proximal (McMahan et al., 2013). The slots are the sum of the squared gradients, and
    /// the paper's `z`.
    pub fn ftrl(self, slots: [Val<'a>; 2], spec: FtrlSpec<'a>) -> Vec<Val<'a>> {
        let [old_squares, linear] = slots;
        let squares = old_squares + self.gradient.square();
        let root = pow(squares, -spec.learning_rate_power);
        let growth = root - pow(old_squares, -spec.learning_rate_power);
        let gradient = self.gradient + self.weights * (spec.l2_shrinkage * 2.0);

        // Scaling `z` by the learning rate lets that rate be zero.
        let one = root.scalar(1.0);
        let [scale, divisor] = if spec.scales_linear {
            [self.learning_rate, one]
        } else {
            [one, self.learning_rate]
        };
        let linear = linear + gradient * scale - growth / divisor * self.weights;
        let l1 = spec.penalties.l1 * scale;
        let quadratic = root / divisor + spec.penalties.l2 * scale * 2.0;
        let weights = (l1 * linear.sign() - linear) / quadratic;
        vec![weights.when(linear.abs().greater(l1), 0), squares, linear]
    }
}

#[derive(Clone, Copy)]
pub struct RmsPropSlots<'a> {
    pub mean: Option<Val<'a>>,
    pub squares: Val<'a>,
    pub velocity: Val<'a>,
}

#[derive(Clone, Copy)]
pub struct RmsPropSpec<'a> {
    pub smoothing: Smoothing<'a>,
    pub momentum: Val<'a>,
}

#[derive(Clone, Copy)]
pub struct AdamSlots<'a> {
    pub mean: Val<'a>,
    pub squares: Val<'a>,
    /// The maximum of `squares` so far, for AMSGrad (Reddi et al., 2018).
    pub peak: Option<Val<'a>>,
}

/// A power is its beta raised to the number of the step.
#[derive(Clone, Copy)]
pub struct AdamSpec<'a> {
    pub beta1: Val<'a>,
    pub beta2: Val<'a>,
    pub beta1_power: Val<'a>,
    pub beta2_power: Val<'a>,
    pub epsilon: Val<'a>,
    pub nesterov: bool,
}

#[derive(Clone, Copy)]
pub struct AdaMaxSpec<'a> {
    pub beta1: Val<'a>,
    pub beta2: Val<'a>,
    pub beta1_power: Val<'a>,
    pub epsilon: Val<'a>,
}

#[derive(Clone, Copy)]
pub struct FtrlSpec<'a> {
    pub penalties: Penalties<'a>,
    pub l2_shrinkage: Val<'a>,
    pub learning_rate_power: Val<'a>,
    /// Whether the slot holds `z` times the learning rate.
    pub scales_linear: bool,
}
