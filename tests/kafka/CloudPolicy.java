import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topics that a Basic cluster of Confluent Cloud is documented to refuse. */
public final class CloudPolicy implements CreateTopicPolicy {
  private static final long MIB = 1 << 20;

  @Override
  public void validate(RequestMetadata topic) {
    Map<String, String> settings = topic.configs();
    if (topic.topic().startsWith("__")) {
      return;
    }
    if (Long.parseLong(settings.getOrDefault("segment.bytes", "104857600")) < 50 * MIB) {
      throw new PolicyViolationException("segment.bytes is under 50 MiB");
    }
    if (Long.parseLong(settings.getOrDefault("max.message.bytes", "2097164")) > 8 * MIB) {
      throw new PolicyViolationException("max.message.bytes is over 8 MiB");
    }
    if (settings.containsKey("unclean.leader.election.enable")) {
      throw new PolicyViolationException("unclean.leader.election.enable cannot be set");
    }
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}
}
