"""The loop of a DQN with a Keras model, whose action and update are each a tf.function."""

import gymnasium
import numpy as np
import tensorflow as tf

widths = [tf.keras.layers.Dense(64, activation="relu") for _ in range(2)]
model = tf.keras.Sequential([tf.keras.Input((4,)), *widths, tf.keras.layers.Dense(2)])
adam, env, states = (
    tf.keras.optimizers.Adam(),
    gymnasium.make("CartPole-v1"),
    np.zeros((32, 4), "f4"),
)
act = tf.function(lambda state: tf.argmax(model(state[None]), 1)[0])


@tf.function
def learn(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(batch) - 1) ** 2)
    adam.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


state, _ = env.reset(seed=0)
for step in range(10**8):
    states[step % 32], _, fell, timed_out, _ = env.step(int(act(state)))
    state = env.reset()[0] if fell or timed_out else states[step % 32]
    if step % 4 == 0:
        learn(states)
