"""A stand-in for a TPU pod: `python -m ... HOST:PORT,HOST:PORT` serves its hosts, which have CPUs.

`python -m ... train ...` is `tf-dt train` for such a pod.
Only what needs a real TPU is replaced. The connection and the remote execution are TensorFlow's.
"""

import sys

import tensorflow as tf


def cluster(name):
    return tf.train.ClusterSpec({"worker": name.split(",")})


def stand_in_for_tpus():
    resolvers = tf.distribute.cluster_resolver

    def resolver(tpu):
        master = tpu.split(",")[0]
        return resolvers.SimpleClusterResolver(cluster(tpu), master=master, rpc_layer="grpc")

    class OnEachHost(tf.distribute.MirroredStrategy):
        def __init__(self, resolver):
            hosts = range(resolver.cluster_spec().num_tasks("worker"))
            devices = [f"/job:worker/replica:0/task:{n}/device:CPU:0" for n in hosts]
            with tf.Graph().as_default():  # Only a TPU's strategy takes several hosts eagerly.
                super().__init__(devices, tf.distribute.ReductionToOneDevice())
            # As under a TPU's strategy, each host has a pipeline, and other work stays here.
            self.extended._input_workers_devices = [(device, [device]) for device in devices]
            self.extended._default_device = None

    resolvers.TPUClusterResolver, tf.distribute.TPUStrategy = resolver, OnEachHost
    tf.tpu.experimental.initialize_tpu_system = lambda resolver: None


if __name__ == "__main__":
    if sys.argv[1] == "train":
        from tf_dt import cli

        stand_in_for_tpus()
        cli.main()
    hosts = cluster(sys.argv[1])
    servers = [tf.distribute.Server(hosts, "worker", n) for n in hosts.task_indices("worker")]
    servers[0].join()
