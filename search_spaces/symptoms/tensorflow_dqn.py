"""A DQN in TensorFlow 1's style under tqdm, which slows down for two normal reasons.

With --ops-in-loop it also has the usual bug: it makes a new op each time that it acts.
"""

import argparse

import gymnasium
import numpy as np
import tensorflow.compat.v1 as tf
from tqdm import trange

parser = argparse.ArgumentParser()
parser.add_argument("--total-steps", type=int, default=2_000_000)
parser.add_argument("--learning-starts", type=int, default=20_000)
parser.add_argument("--exploration-steps", type=int, default=200_000)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--train-every", type=int, default=4)
parser.add_argument("--learning-rate", type=float, default=1e-3)
parser.add_argument("--ops-in-loop", action="store_true")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
tf.disable_eager_execution()
tf.set_random_seed(args.seed)
rng = np.random.default_rng(args.seed)


def q_network(name, inputs):
    with tf.variable_scope(name):
        for layer, width in enumerate((64, 64, 2)):
            weights = tf.get_variable(f"weights{layer}", (inputs.shape[1], width))
            sums = inputs @ weights + tf.Variable(tf.zeros(width))
            inputs = tf.nn.relu(sums)
    return sums, tf.trainable_variables(name)


states, next_states = (tf.placeholder(tf.float32, (None, 4)) for _ in range(2))
actions, discounts = tf.placeholder(tf.int32, (None,)), tf.placeholder(tf.float32, (None,))
values, online = q_network("online", states)
next_values, frozen = q_network("frozen", next_states)
errors = 1 + discounts * tf.reduce_max(next_values, 1) - tf.gather(values, actions, batch_dims=1)
train = tf.train.AdamOptimizer(args.learning_rate).minimize(errors**2, var_list=online)
refresh = [tf.assign(copy, original) for copy, original in zip(frozen, online, strict=True)]
best_action = tf.argmax(values, 1)

CAPACITY = 100_000
columns = (states, actions, next_states, discounts)
buffer = [np.zeros((CAPACITY, *own.shape[1:]), own.dtype.as_numpy_dtype) for own in columns]
env, session = gymnasium.make("CartPole-v1"), tf.Session()
session.run(tf.global_variables_initializer())
state, _ = env.reset(seed=args.seed)
for step in trange(args.total_steps):
    learned = step - args.learning_starts
    if rng.random() < max(1 - learned / args.exploration_steps, 0.05):
        action = rng.integers(2)
    elif args.ops_in_loop:
        action = session.run(tf.argmax(values, 1), {states: [state]})[0]
    else:
        action = session.run(best_action, {states: [state]})[0]
    next_state, _, fell, timed_out, _ = env.step(action)
    for column, value in zip(buffer, (state, action, next_state, 0.99 * (not fell)), strict=True):
        column[step % CAPACITY] = value
    state = env.reset()[0] if fell or timed_out else next_state
    if learned >= 0 and step % args.train_every == 0:
        rows = rng.integers(min(step, CAPACITY), size=args.batch_size)
        session.run(train, {key: own[rows] for key, own in zip(columns, buffer, strict=True)})
    if step % 500 == 0:
        session.run(refresh)
