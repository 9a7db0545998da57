"""A version as a `tf.data.Dataset`. Only this folder imports TensorFlow."""
